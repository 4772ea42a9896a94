"""A process was stuck while it was loading, and nothing deeper is known."""

from cudaward_doctor.cause import Cause, Check, replay
from cudaward_doctor.causes import _deaths
from cudaward_doctor.facts import Death

cause = Cause(
    "hang-on-load",
    "The process was stuck inside the driver.",
    "If `nvidia-smi` hangs too, restart the machine. If it is only slow, turn on persistence mode.",
    Check(replay, "shows where it waits"),
    Check("nvidia-smi", "hangs too"),
)
cause.rule(Death)(lambda x: _deaths.verdict(cause, x) if x.loading and x.hung else None)
cause.error(
    """
    torch._C._cuda_<getDeviceCount() |init()>~KeyboardInterrupt
    <blocked for more than {n} seconds|state:D stack:|soft lockup>......[nvidia
    """,
    otherwise="driver-not-ready",
)
cause.error(
    'file_baton.py", line {n}<,|> in wait',
    "torch waits for the lock on an extension's build, which a killed process has left behind.",
    "If nothing is compiling, delete the file called lock in the extension's folder under "
    "~/.cache/torch_extensions.",
)
