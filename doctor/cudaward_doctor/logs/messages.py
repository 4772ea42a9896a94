"""Words that no one cause owns: the loaders' complaints, statuses, signals, and harmless lines."""

from typing import NamedTuple

from cudaward_doctor.facts import Weight
from cudaward_doctor.prose import ABSENT, CANNOT, LIBRARY, LOAD, A


class Message(NamedTuple):
    phrases: str  # one template a line; see `phrases`
    weight: Weight = Weight.ERROR
    library: str | None = None  # where the words name none


NOT_FOUND = (
    Message(
        """
        {lib}: cannot open shared object file
        Error loading shared library {lib}: No such file
        Library not loaded: {lib}
        dlopen({lib}, {n}): image not found
        dlopen({lib}, ~): tried: ......(no such file
        Could not load dynamic library {lib}
        <Couldn't|Could not> open CUDA library {lib}
        Could not <load|locate> library {lib}
        Could not <locate|find> {lib}. Please make sure it is in your library path
        Could not find {lib}. TensorFlow requires that this DLL
        Could not find the DLL(s) {lib}
        Could not find module {lib} (or one of its dependencies)
        Could not find module {lib}. Try using the full path
        Unable to load any of {...,...,{lib},
        Unable to load any of {{lib}
        Library {lib} is not found or cannot be loaded
        third-party dynamic library ({lib}) that Paddle depends on
        which depends on {lib} which is missing
        cannot proceed because {lib} was not found
        can't start because {lib} is missing
        Failure finding {lib}:
        {lib} not found in the system path
        GpuArrayException: <b|>Could not load {lib}
        Unable to load <DLL|shared library> {lib} or one of its dependencies
        Unable to load DLL {lib}: The specified module
        no {lib} in java.library.path
        {lib}, needed by ... not found (try using -rpath
        nvrtc: error: failed to open {lib}
        <^|]>Cannot load {lib}
        CUDA binary not found at {lib}
        FATAL ERROR: Cannot load {lib}
        """
    ),
    Message("{lib} => not found", Weight.WARNING),
    # The reason that follows may be cut off, or in another language.
    Message("error while loading shared libraries: {lib}", Weight.SYMPTOM),
    Message("<cannot find|library not found for|unable to find library> -l{word}", Weight.WARNING),
    Message("126]...Error loading ...fbgemm.dll", Weight.ROOT, "libomp140.x86_64.dll"),
    Message("126]...Error loading ...caffe2_nvrtc.dll", Weight.ROOT, "nvcuda.dll"),
    Message("cudnn_cnn_infer64_8.dll. Error code 126", Weight.ROOT, "zlibwapi.dll"),
    Message(
        """
        cudnn_dso_handle should not be null
        Invalid handle. Cannot load symbol cudnn
        CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED
        """,
        Weight.WARNING,
        "libcudnn",
    ),
    Message(
        "CUDA runtime library not found\ncudaGetErrorString symbol not found",
        Weight.WARNING,
        "libcudart",
    ),
    Message(
        "PTX JIT compiler library not found\nCUDA_ERROR_JIT_COMPILER_NOT_FOUND\nCUDA error<:|> 221",
        library="libnvidia-ptxjitcompiler.so.1",
    ),
    Message(
        "nvrtc: error: failed to load builtins\nNVRTC_ERROR_BUILTIN_OPERATION_FAILURE",
        Weight.WARNING,
        "libnvrtc-builtins",
    ),
)
# The same in a program's own words.
NOT_FOUND_IN_PROSE = rf"""
    {LIBRARY} {ABSENT}
    {CANNOT} {LOAD} {A} (shared|dynamic)? (library)? :? {LIBRARY}
    (missing|error loading|importerror|oserror) (library)? :? {LIBRARY} (?<=.\d|so|ll)
"""

UNRESOLVED = (
    Message(
        """
        {by}: undefined symbol: {word}
        ^undefined symbol: {word}
        {by}: symbol {word}<,|> version {lib} not defined in file
        Error relocating {by}: {word}: symbol not found
        Symbol not found: {word}
        symbol not found in flat namespace <(|>{word}
        procedure entry point {word} could not be located in the dynamic link library {by}
        {lib}: version {other} not found
        """
    ),
    Message(
        """
        {by}: undefined symbol: {word}, version {lib}
        {by}: symbol {word} not defined in file {lib} with link time reference
        Symbol not found: {word} Referenced from: ......Expected in: {lib}
        {lib}: version {other} not found (required by {by})
        """,
        Weight.ROOT,
    ),
)

# A sign's words do not count where they overlap one of these.
HARMLESS = """
    from LD_PRELOAD cannot be preloaded (...): ignored
    Failed to load image Python extension: ......If you don't plan on using image functionality
    <NET|TUNER|PROFILER|ENV>/Plugin...<cannot open shared object|Could not find|undefined symbol>
    error: symbol lookup error: undefined symbol: ...(<fatal|continued>)
    dlsym(...): symbol not found
    library to query for Nvidia GPUs: ...wrong ELF class
    failed to allocate ... from device: CUDA_ERROR_OUT_OF_MEMORY<: out of memory|>
    Unable to initialize backend '<rocm|tpu>': ...<GpuAllocatorConfig|cannot open shared object>
    Unable to initialize backend 'tpu': ......(no such file
    <if|if not|assert|elif|and|or> torch.cuda.is_available()
    does not match the version torch was compiled with ~ but since the APIs are compatible
    Torch was not compiled with <flash|memory efficient> attention
    RuntimeWarning: numpy.~ size changed
    <cudaSuccess|CUDA_SUCCESS> = 0......cudaError
"""

# Each gives a status as a bare number, which a sign claims in its `statuses`.
STATUS = """
    <cuInit|cudaGetDeviceCount><|()|(0)> <returned|returns|=|failed:> {n}
    cuda~() <failed with|returned> <error|code|status|error code><|:|#> {n}
    <cuInit|cuInit(0)|cudaGetDeviceCount> <returned|failed with|failed:> <error|code|status> {n}
    <cuInit|cudaGetDeviceCount> failed with error code {n}
    CudaAPIError: [{n}]
    cuInit results in ...({n})
    cuInit: ...UNKNOWN ERROR ({n})
    cudaGetDeviceCount()...Error {n}:
    CUDA <runtime error|driver error|error> ({n})
    CUDA <failure|error|error:|error code|error code:|error code=> {n}
    CUDA driver <error|error:> {n}
    CUDA initialization failure with error<:|> {n}
    cudaSuccess ({n} vs. 0)
    <CUresult|cudaError|cudaError_t|CUDA runtime API error|CUDA, error code><|:|=|(> {n}
    THCudaCheck FAIL ...error={n}
    <cuda driver library|cudart|nvcuda|nvml vram> <init|device memory info lookup> failure<:|> {n}
    <cuInit|cudaGetDeviceCount> err: {n}
    <CUDA error at|CUDA Error:|Failed to> ... code={n}(cuda
    OSError: (External) CUDA error({n})
    <cuInit|cudaGetDeviceCount|cudaSetDevice|cuCtxCreate>~ <error code|return code|status><|:|=> {n}
"""

# Each of these finds a name or a number.
DETAILS = {
    "torch-sees-gpu": "torch.cuda.is_available()<)|:|> True",
    "toolkit": """
        Cuda compilation tools, release {n}
        /<usr/local|opt|Developer/NVIDIA>/cuda-{n}
        Toolkit<|/>CUDA<|/>v{n}
        ^<-|>CUDA <Version|Version:|toolkit:> {n}
        CUDA runtime version: {n}
        <cudatoolkit|cuda-version> {n}
        nvidia-cuda-runtime-cu{n}
    """,
    "file": "<libcu|libnv|libnccl|libnpp|cudart64|cublas64|cudnn64>{file}",
    "opened": """
        successfully opened <CUDA|dynamic> library {lib}
        calling init: {lib}
        dyld: loaded: {lib}
        found: dylib-from-disk: {lib}
    """,
    "tolerated": """
        Could not load dynamic library {lib}
        <Couldn't|Could not> open CUDA library {lib}
        dlerror: {lib}: cannot open
    """,
    # {by} is on disk, and failed for the sake of {lib} or of a symbol.
    "victim": """
        Could not load <dynamic |>library {by}<. Error|; dlerror>: {lib}: <cannot open|version>
        Could not load <dynamic |>library {by}<. Error|; dlerror>: ...: <undefined symbol|symbol>
        dlopen({by}, ...): <Library not loaded|Symbol not found>
    """,
    "fatal": """
        <ImportError|OSError|RuntimeError|with error|loading shared libraries>: {lib}: cannot open
    """,
    "requester": """
        Referenced from: {by}
        Error: dlopen({by},
        Error loading {by} or one of
        when trying to load {by}
        Failed to load library {by} with error
    """,
    "free-memory": "Memory usage: {n} bytes free",
    "mapping": "_dl_map_object_from_fd (name=<|name@entry=>0x{lib}, ",
    "faulting": """
        <segfault at|trap> ... error<:|> {n} in {lib}[
        Faulting module name: {lib}
        Problematic frame: # C [{lib}+
        () from {lib}
        _dl_open (file=<|file@entry=>0x{lib}, mode
    """,
}

SIGNALS = {
    "SIGILL": """
        <^Illegal instruction|illegal hardware instruction|Illegal instruction (core dumped)>
        <Fatal Python error:|Windows fatal exception:|signal 4 (|by signal:> Illegal instruction
        <Illegal instruction: 4|EXC_BAD_INSTRUCTION|trap invalid opcode|0xC000001D>
        <signal|signal:|Signals.|signal 4:|signal 4 (|***|FatalError:> SIGILL
        <exit code|exited with code|exitcode:|exit status> <132|-4>$
        <code|status|code:> <-1073741795|3221225501>
    """,
    "SIGBUS": """
        <^Bus error|Bus error (core dumped)|Bus error: 10|Fatal Python error: Bus error|(SIGBUS)>
        <signal|signal:|Signals.> SIGBUS
    """,
    "SIGSEGV": """
        Segmentation fault<$| (core dumped)|: 11>
        <zsh:|Fatal Python error:|by signal:|signal 11 (|FatalError:> Segmentation fault
        [{n}] {m} segmentation fault
        segmentation fault <python|./>
        <signal|signal:|Signals.|signal 11:|signal 11 (|***|#> SIGSEGV
        <EXC_BAD_ACCESS|(SIGSEGV)|: segfault at|fatal exception: access violation|0xC0000005>
        <exit code|exited with code|exitcode:|exit status> <139|-11|-1073741819|3221225477>$
    """,
    "SIGFPE": "Floating point exception<$| (core dumped)|: 8>\n<signal|signal:|Signals.> SIGFPE",
    "SIGABRT": """
        <^Aborted$|Aborted (core dumped)|Abort trap: 6|Fatal Python error: Aborted|(SIGABRT)>
        <signal|signal:|Signals.|signal 6:|***> SIGABRT
        <free()|munmap_chunk()|realloc()>: invalid <pointer|size|next size>
        double free or corruption (
        <zsh: abort|EXC_CRASH|0xC0000409>
        <exit code|exited with code|exitcode:|exit status> <134|-6>$
    """,
}
