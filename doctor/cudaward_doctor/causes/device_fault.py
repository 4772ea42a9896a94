"""A kernel or the GPU faulted, which leaves a sticky error."""

from cudaward_doctor.cause import Cause, Check
from cudaward_doctor.facts import Basis, Observed
from cudaward_doctor.fixes.proposal import Proposal, advise
from cudaward_doctor.prose import CUDA_SAYS

_HARDWARE = "Look for Xid lines in `dmesg`. If a reboot does not cure it, suspect the hardware."


def _fix(fact: Observed) -> Proposal:
    if fact.basis is Basis.PROBED:  # our own first calls are known to be sound
        return advise(_HARDWARE)
    return advise(
        "Restart the process. The traceback may point past the guilty kernel, so rerun with "
        "CUDA_LAUNCH_BLOCKING=1, and check indices, labels and shapes there."
    )


cause = Cause(
    "device-fault",
    "A kernel faulted on the GPU. Every later CUDA call in that process fails too.",
    _fix,
    Check("compute-sanitizer python your_script.py", "names the kernel and the access"),
)
cause.error(
    """
    an illegal <memory access|instruction> was encountered
    device-side assert triggered
    unspecified launch failure
    <CUDA error:|failed:> <misaligned address|invalid program counter|hardware stack error>
    operation not supported on global/shared address space
    CUDA_ERROR_<HARDWARE_STACK_ERROR|INVALID_ADDRESS_SPACE|CONTAINED|LAUNCH_FAILED|LAUNCH_FAILURE>
    CUDA_ERROR_<ILLEGAL_ADDRESS|ILLEGAL_INSTRUCTION|MISALIGNED_ADDRESS|ASSERT|INVALID_PC>
    thread: [...] Assertion ... failed
    Invalid __<global|shared>__ <read|write> of size
    NVRM: Xid (...): <13|31|43|109>,
    CUDA Exception: Warp
    """,
    prose=f"{CUDA_SAYS} (misaligned address|invalid program counter)",
    statuses=(74, 77, 700, 710, 714, 715, 716, 717, 718, 719),
)
cause.error(
    "the launch timed out and was terminated\nCUDA_ERROR_LAUNCH_TIMEOUT",
    "A kernel ran for longer than the display's watchdog allows.",
    "Make each launch shorter, or use a GPU that drives no display. On Windows, raise TdrDelay.",
    statuses=(702,),
)
cause.error(
    """
    uncorrectable <ECC|NVLink> error
    CUDA_ERROR_<ECC|NVLINK>_UNCORRECTABLE
    NVRM: Xid (...): <48|94|95>,
    """,
    "The GPU's memory, or a link between GPUs, has an error that cannot be corrected.",
    _HARDWARE,
    statuses=(214, 220),
)
cause.symptom(
    "<CUBLAS|CUDNN>_STATUS_<EXECUTION_FAILED|MAPPING_ERROR>\nCUBLAS_STATUS_INTERNAL_ERROR",
    "A kernel of cuBLAS or cuDNN did not run, most often because an earlier kernel faulted.",
    lambda fact: _fix(fact).adding(
        "If even a small product of matrices fails, the framework's CUDA is too old for the GPU: "
        "install a newer build."
    ),
    otherwise="gpu-unsupported out-of-memory",
)
cause.state("wrong-answer", "{lib} gave a wrong answer on the GPU.", _HARDWARE)
