"""A sticky error that a client's own code caused, as a finding."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from cudaward_kernels.cuda.library import CudaError
from cudaward_kernels.device import DeviceLost
from cudaward_proto.report import Finding, Fix

_MOST_HEARD = 1 << 16  # every thread that fails an assertion prints a line
_ASSERTIONS_SHOWN = 3
_SANITIZER = (
    "To find the line, launch it from a script of its own under NVIDIA's `compute-sanitizer`."
)
_CAUSES = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": (
        "used an illegal address on the GPU",
        "Check each index against its array's size, and look for null pointers and for writes to "
        f"a published array. {_SANITIZER}",
    ),
    "CUDA_ERROR_MISALIGNED_ADDRESS": (
        "used a misaligned address on the GPU",
        "An address must be a multiple of the size that is read or written there: look for casts "
        f"to wider types such as float4. {_SANITIZER}",
    ),
    "CUDA_ERROR_ASSERT": (
        "failed an assertion on the GPU",
        "Correct the code or its input. The driver prints each failed assertion on stderr.",
    ),
    "CUDA_ERROR_LAUNCH_TIMEOUT": (
        "ran for longer than the GPU's display watchdog allows",
        "Split the work into shorter launches, or use a GPU that drives no display.",
    ),
    "CUDA_ERROR_HARDWARE_STACK_ERROR": (
        "overflowed or damaged its stack on the GPU",
        f"Look for deep recursion and for overruns of local arrays. {_SANITIZER}",
    ),
}
_TRAP = (
    "stopped the GPU with a trap or another exception",
    "Look for __trap(), for what the compiler turns into one (such as a store through a null "
    f"constant), and for overruns of shared memory. {_SANITIZER}",
)
_CAUSES |= dict.fromkeys(("CUDA_ERROR_LAUNCH_FAILED", "CUDA_ERROR_ILLEGAL_INSTRUCTION"), _TRAP)
_CAUSES["CUDA_ERROR_ECC_UNCORRECTABLE"] = (
    "met a memory error that the GPU could not correct",
    "This is the hardware's fault: look for Xid lines in `dmesg`.",
)
_UNKNOWN = (
    "left the CUDA context unusable",
    f"Your code must not reset the device or destroy its primary context. {_SANITIZER}",
)


def own_fault(culprit: str, error: CudaError, *evidence: str) -> DeviceLost:
    """`culprit` begins a sentence, as "Your function" does."""
    deed, advice = _CAUSES.get(error.status_name, _UNKNOWN)
    summary = f"{culprit} {deed}."
    return DeviceLost(Finding("device-fault", None, summary, [str(error), *evidence], Fix(advice)))


@contextmanager
def overhearing_assertions() -> Iterator[list[str]]:
    """Afterwards the list has the first that failed. The driver tells them only to stderr."""
    assertions: list[str] = []
    with ExitStack() as undo:
        heard = None
        with suppress(OSError):  # without them a report is only less exact
            file = undo.enter_context(tempfile.TemporaryFile(buffering=0))
            undo.callback(os.close, stderr := os.dup(2))
            os.dup2(file.fileno(), 2)
            heard = file
        try:
            yield assertions
        finally:
            if heard:
                os.dup2(stderr, 2)
                said = os.pread(heard.fileno(), _MOST_HEARD, 0)
                with suppress(OSError):
                    os.write(2, said)
                lines = said.decode(errors="replace").splitlines()
                assertions += [line for line in lines if "Assertion" in line][:_ASSERTIONS_SHOWN]
