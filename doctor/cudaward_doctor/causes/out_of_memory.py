"""Host or device memory, or a limit on it, ran out."""

import resource

from cudaward_doctor.cause import Cause, Check, Odds, shows
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes.proposal import Proposal, advise, run
from cudaward_doctor.prose import CANNOT, CUDA_SAYS, MATTERS

_ON_THE_GPU = advise(
    "End what else holds the GPU's memory, which `nvidia-smi` shows. Or ask for less: a smaller "
    "batch or model, and no preallocation (TF_FORCE_GPU_ALLOW_GROWTH=true, "
    "XLA_PYTHON_CLIENT_PREALLOCATE=false)."
)
_MORE = "Allow the job more memory, or start fewer processes (for a build, set MAX_JOBS)."
cause = Cause(
    "out-of-memory",
    "Memory ran out.",
    "End what else holds it, ask for less, or raise `ulimit -v`.",
    Check("nvidia-smi", "shows the memory taken, or the machine's own is short"),
)
cause.when(Odds.UNLIKELY, "memory-to-spare")


def _lift(fact: Observed) -> Proposal:
    """The command had our limits, unless it set its own."""
    limit = int(fact.fields["bytes"])
    ours = {
        "v": resource.getrlimit(resource.RLIMIT_AS),
        "d": resource.getrlimit(resource.RLIMIT_DATA),
    }
    binding = {flag: hard for flag, (soft, hard) in ours.items() if soft == limit}
    if not binding:
        return advise("The command sets the limit itself: take out its `ulimit -v` or `ulimit -d`.")
    if limit in binding.values():
        return advise(
            "It is a hard limit, which this shell cannot raise. Change it where it is set (a login "
            "script, limits.conf or the job's request), and start a new shell or job."
        )
    commands = (f'ulimit -S -{flag} "$(ulimit -H -{flag})"' for flag in binding)
    return run("Lift the limit, in the shell or the job script that sets it.", *commands)


cause.state(
    "address-limit",
    lambda fact: (
        f"{fact.name.file or 'The program'} does not fit in the "
        f"{int(fact.fields['bytes']) >> 20:,} MiB that the process may map."
    ),
    _lift,
)
cause.state(
    "host-memory",
    "The program asked for more main memory than it could get.",
    "Ask for less at once, or free some. An absurd size is a bug.",
)
cause.error(
    """
    CUDA<|:| error:| failure 2:| failed with error| Runtime (> out of memory
    CUDA_ERROR_OUT_OF_MEMORY
    cudaErrorMemoryAllocation
    <cuda|cuMem|cuCtx|cuDevice|cuInit|GpuArrayException>~: out of memory
    (2 vs. 0) out of memory
    <CUBLAS|CUDNN|CUSOLVER|CUSPARSE>_STATUS_ALLOC_FAILED
    <CUFFT_ALLOC|CURAND_STATUS_ALLOCATION|ERROR_DEVICE_ALLOCATION>_FAILED
    NVRTC_ERROR_OUT_OF_MEMORY
    <GPU|bad_alloc:> out of memory
    OOM when allocating tensor
    <bad_alloc: CUDA error|unable to allocate CUDA0 buffer|ExhaustedError: failed to allocate>
    OutOfMemoryError: Allocation on device
    Dst tensor is not initialized
    RESOURCE_EXHAUSTED: Out of memory
    Out of memory allocating ... bytes (allocated so far
    Out of memory error on GPU
    Failed to allocate memory for requested buffer of size
    """,
    "The GPU has too little free memory.",
    _ON_THE_GPU,
    statuses=(2,),
    prose=rf"""
    (out of|not enough|insufficient) (free)? ((gpu|cuda|video) memory|vram) {MATTERS}
    {CANNOT} allocate [\w.]{{0,30}} (gpu|cuda) memory|{CUDA_SAYS} out of memory
    free memory on device .{{0,40}} on startup is less|no available memory for the cache blocks
    """,
)
cause.root(
    """
    The paging file is too small
    [WinError 1455]
    {lib}: <cannot open shared object file|cannot create shared object descriptor>: Cannot alloc
    {lib}: <failed to map segment from shared object|cannot map zero-fill pages>: Cannot alloc
    """,
    "The machine has too little memory to load the libraries.",
    "Start fewer processes or workers, or allow more: a larger paging file, or a higher `ulimit "
    "-v`.",
)
cause.error(
    "Out of memory: Kill<ed|> process\noom-kill event\nOOMKilled: true\nReason: OOMKilled",
    "The kernel killed the process when the machine's memory, or the job's share, ran out.",
    _MORE,
    only_if=shows("relevant"),
)
cause.symptom(
    "^Killed$\n<exit code|exited with code> 137\nKilled signal terminated program cc1plus",
    "The process got SIGKILL, which the kernel sends when the machine's memory runs out.",
    _MORE,
    otherwise="crash",
    only_if=shows("relevant"),
)
cause.error(
    """
    insufficient shared memory (shm)
    workers are out of shared memory
    Error while creating shared memory segment /dev/shm/nccl
    """,
    "Shared memory ran out.",
    advise(
        "Enlarge /dev/shm (`docker run --shm-size`, or in Kubernetes an emptyDir in memory), or "
        "start fewer workers.",
        "df -h /dev/shm",
    ),
)
cause.symptom(
    """
    Could not create cudnn handle
    Failed to get convolution algorithm
    no supported devices found for platform CUDA
    InternalError: Failed to create session
    Blas <GEMM|SGEMM|xGEMM> launch failed
    <CUBLAS|CUDNN|CUSOLVER|CUSPARSE>_STATUS_NOT_INITIALIZED
    <CUSOLVER_STATUS|cuSolver|CUFFT|CUDNN_STATUS>_INTERNAL_ERROR
    using StreamExecutor without BLAS support
    <No algorithm worked!|cuDNN launch failure|Fail to find the dnn implementation>
    <cusolverDnCreate(~)|cublasCreate(~)|cudaMalloc> failed
    <failed to create cublas handle|Create cublas handle failed>
    Unable to find a valid cuDNN algorithm to run convolution
    """,
    "CUDA, cuDNN or cuBLAS could not start. Most often the GPU's memory is already taken.",
    _ON_THE_GPU.adding(
        "If memory is free, the library is not the framework's own release: take other toolkits "
        "off the search path, and install a current build with its CUDA and cuDNN."
    ),
    otherwise="version-mismatch driver-too-old gpu-unsupported",
)
