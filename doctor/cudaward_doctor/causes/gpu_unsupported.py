"""The build, the toolkit or the driver has no code for this GPU."""

from cudaward_doctor import releases
from cudaward_doctor.cause import Cause, Check, Odds, Verdict, framework_of, says
from cudaward_doctor.facts import BuiltFor, Fact, Observed
from cudaward_doctor.fixes import builds, libraries
from cudaward_doctor.fixes.proposal import Proposal, advise, install, setting
from cudaward_doctor.host import Host
from cudaward_doctor.installed.names import Version, dotted, numbers
from cudaward_doctor.prose import CUDA_SAYS, IS, MATTERS, OLD, REFUSED_WORD, A

_PTXAS = "TRITON_PTXAS_PATH"
_FIRST_WITH_CUDA_11 = {"torch": (1, 7), "tensorflow": (2, 4)}


def _fix(fact: Fact, package: str | None = None) -> Proposal:
    host, gpu = fact.host, fact.host.capability
    package = package or framework_of(fact) or ("torch" if host.version_of("torch") else None)
    first = releases.first_release_for(gpu)
    if package == "torch" and not () < gpu < (5, 0) and not host.shows("jetson"):
        tag = builds.torch_tag(host)
        which = f"{tag} builds have it" if gpu else "cu128 for a new one, cu126 for an old one"
        text = f"Install a torch with code for this GPU: {which}."
        if fact.is_quoted and not says("PyTorch")(fact):  # the kernel may be an extension's
            text += " If torch itself runs, rebuild the extension with TORCH_CUDA_ARCH_LIST set."
        return builds.torch_build(host, tag, text)
    what = package or "the package"
    if () < gpu < (7, 5):
        cuda = next((x for x in releases.RELEASES if x.oldest_gpu <= gpu), releases.RELEASES[-1])
        text = f"Install an older release of {what}, for CUDA {cuda} or earlier."
    elif first:
        text = f"Install a release of {what} for CUDA {dotted(first)} or later."
    else:
        text = f"Install a newer release of {what} for a new GPU, or an older one for an old GPU."
    return install(
        f"{text} Or build it from source, with {dotted(gpu) or 'the compute capability'} in its "
        "list of architectures, such as CMAKE_CUDA_ARCHITECTURES or TORCH_CUDA_ARCH_LIST."
    )


cause = Cause(
    "gpu-unsupported",
    "The package or toolkit has no code for this GPU's compute capability.",
    _fix,
    Check(
        "nvidia-smi --query-gpu=name,compute_cap --format=csv",
        "shows a capability that the build lacks",
    ),
)


def _first_release(host: Host) -> Version:
    """Code for one capability runs on the later minors of its major."""
    return releases.first_release_for((*host.capability[:1], 0))


def _is_newer_than_its_cuda(fact: Observed) -> bool:
    host = fact.host
    first = _first_release(host)
    has_cuda_10 = any(() < numbers(host.version_of(x)) < y for x, y in _FIRST_WITH_CUDA_11.items())
    if cuda := (10,) if has_cuda_10 else max(host.toolkits, default=()):
        return cuda < first[: len(cuda)]
    return host.capability >= (10, 0)  # builds without code for these are still common


cause.when(Odds.LIKELY, test=_is_newer_than_its_cuda)
# Triton's own ptxas writes code that an older driver cannot load.
cause.when(Odds.UNLIKELY, test=says(r"Triton Error.*image is invalid"))


@cause.rule(BuiltFor)
def _for_other_gpus(fact: BuiltFor) -> Verdict | None:
    host, framework, gpu = fact.host, fact.framework, fact.host.capability
    what = f"{framework.distribution} is built for" if framework else "The toolkit is"
    what += f" CUDA {dotted(fact.cuda)}"
    first = _first_release(host)
    if () < gpu < releases.oldest_gpu_of(fact.cuda[0]):
        summary, odds = f"{what}, which has dropped compute capability {dotted(gpu)}.", Odds.CERTAIN
    elif gpu and fact.cuda < first[: len(fact.cuda)]:
        summary = f"{what}, which has no code for compute capability {dotted(gpu)}."
        odds = Odds.USUAL if framework else Odds.CERTAIN  # a framework may ship PTX
    else:
        return None
    proposal = _fix(fact, framework.name) if framework else libraries.toolkit(host)
    return cause.verdict(fact, summary, proposal, odds)


def _newer_ptxas(fact: Observed) -> Proposal:
    gpu = numbers(fact.fields.get("n", ""))[:1]
    capability = divmod(gpu[0], 10) if gpu else fact.host.capability
    first = dotted(releases.first_release_for(capability))
    is_torch = framework_of(fact) == "torch" or fact.host.version_of("torch")
    if is_torch and says("nvrtc")(fact):
        return _fix(fact, "torch")
    if not capability:
        return install(
            "For a new GPU, upgrade the framework and the toolkit, or put an older architecture "
            "with +PTX in TORCH_CUDA_ARCH_LIST. For an old GPU, use an older toolkit."
        )
    if capability < (7, 5):
        return advise(
            f"This toolkit has dropped compute capability {dotted(capability)}. Take it out of the "
            "build's list of architectures, or use an older toolkit if it is your GPU's."
        )
    if "triton" in fact.host.in_use:
        text = f"Upgrade torch and Triton, or name a ptxas of CUDA {first} or later in {_PTXAS}."
        change = {_PTXAS: "/usr/local/cuda/bin/ptxas"} if fact.host.shows("linux") else {}
        return setting(fact.host, text, change)
    return install(
        f"Use the compiler of CUDA {first} or later: install that toolkit and put it first on "
        "PATH, or upgrade the package that brings its own. Or build for an older architecture, "
        "with PTX."
    )


def _is_outside_range(fact: Observed) -> bool:
    """Code for one capability runs on the later minors of its major."""
    gpu, oldest, newest = (numbers(fact.fields[each]) for each in "nmk")
    return gpu < oldest or gpu[0] > newest[0]


cause.root(
    """
    <no kernel image is available|CUDA error: no kernel image>
    CUDA_ERROR_NO_<BINARY_FOR_GPU|KERNEL_IMAGE_FOR_DEVICE>
    is not compatible with the current PyTorch installation
    The current PyTorch install supports CUDA capabilities
    If you want to use the ...GPU with PyTorch, please check the instructions
    no longer supports this GPU because it is too old
    <minimum required Cuda capability|minimum cuda capability supported by this library> is
    Ignoring <visible |>gpu device ... Cuda compute capability
    The following list shows the CCs this version of PyTorch was built for
    NVVM_ERROR_INVALID_OPTION...-arch=compute_
    Unsupported SM: 0x
    <STATUS|SUPPORTED>_ARCH_MISMATCH
    which is too old to be supported by the triton GPU compiler
    requires .target sm_
    Mismatched GPU Architecture
    The GPU architecture in your current machine is ... not compatible
    no binary for GPU
    has no device code compatible with CUDA arch
    is not supported by this TensorRT release
    which requires CUDA_VERSION >= {n} ...but your PyTorch was compiled with
    Cannot select: intrinsic %llvm.nvvm
    is not compatible with devices with SM
    OpenEncodeSessionEx failed: unsupported device
    nvenc @ ~] No <NVENC |>capable devices found
    """,
    statuses=(48, 209),
)
cause.root(
    "cuda capability {n}. Minimum and Maximum cuda capability supported by ~ is ({m}) - ({k})",
    "This torch has code for compute capabilities {m} to {k}, and the GPU's is {n}.",
    package="torch",
    only_if=_is_outside_range,
)
cause.root(
    """
    Unsupported gpu architecture <compute|sm>_{n}
    Value 'sm_{n}~ is not defined for option '<gpu-name|gpu-architecture>'
    'sm_{n}~ is not a recognized processor for this target
    invalid value for --gpu-architecture
    Unknown CUDA arch (
    ptxas does not support CC
    """,
    "The compiler, which a package may have brought along, does not know this GPU's architecture.",
    _newer_ptxas,
)
cause.root(
    """
    NVRM: ...<is not supported by the|is not supported by open|Legacy drivers>
    NVRM: ...requires use of the NVIDIA open kernel modules
    """,
    "This driver does not support the GPU.",
    install(
        "Install the driver that NVIDIA lists for it: the open modules for a new GPU, a legacy "
        "branch for an old one."
    ),
)
cause.error(
    """
    invalid device function
    cudaErrorInvalidDeviceFunction
    device kernel image is invalid
    CUDA_ERROR_INVALID_<PTX|IMAGE|KERNEL_IMAGE|SOURCE>
    a PTX JIT compilation failed
    """,
    "A kernel would not load: it was compiled for another GPU, or for a newer driver.",
    statuses=(8, 98, 200, 218, 300),
    otherwise="driver-too-old version-mismatch",
)
cause.warning(
    """
    (11) : invalid argument at ~THCGeneral
    THCGeneral.cpp line={n} error=11
    cublas runtime error : the GPU program failed to execute
    cuFFT error: CUFFT_INTERNAL_ERROR
    """,
    "This torch is for an older CUDA than the GPU needs.",
    is_guess=True,
    package="torch",
)
cause.warning(
    """
    Faiss assertion 'err == CUBLAS_STATUS_SUCCESS' failed
    cuLaunchKernel(...failed with 'CUDA_ERROR_INVALID_HANDLE
    cuBLAS <failed with status CUBLAS_STATUS_NOT_SUPPORTED|API failed with status 15>
    cublasLt ran into an error
    Error <named symbol not found|no kernel image> at line
    """,
    "A plain kernel would not run, as when the build has none for this GPU.",
    otherwise="version-mismatch out-of-memory",
)
cause.warning(
    "not built with CUDA kernel binaries compatible with compute capability",
    "TensorFlow has no kernels for this GPU, and compiles them as it starts, which looks like a "
    "hang.",
    package="tensorflow",
)
_ARCH = r"((cuda|compute|gpu) (compute )?(capabilit(y|ies)|arch(itecture)?)|sm \d\d)"
cause.warning(
    """
    only supported on GPUs with compute capability of at least
    target device or backend do not support efficient
    not supported in this architecture. The supported fp8
    out of resource: shared memory, Required
    <No available kernel. Aborting execution|cutlassF: no kernel found to launch>
    error: identifier "__h<fma2|add2|mul2>" is undefined
    no instance of overloaded function "atomicAdd" matches
    """,
    prose=rf"""
    (requires?|needs?) [a-z]{{0,30}}? {_ARCH} [a-z(]{{0,12}} [>=]* [\d(+] {MATTERS}
    (requires?|needs?) (at least)? (sm \d\d|[\d.]+ (compute)? capability) {MATTERS}
    (requires?|only supports?) {A} (volta|turing|ampere|hopper|sm \d\d) {MATTERS}
    {_ARCH} [^:]{{0,30}}? ({OLD}|{IS} (not|no longer) supported|is required) {MATTERS}
    (unsupported|not supported (on|for)|does not support) {A} {_ARCH} {MATTERS}
    (gpu|cuda device|graphics card) {IS} (too old|not supported by|no longer supported)
    (gpu|cuda device) does not support (bf(loat)?16|fp(8|16)) {MATTERS}
    expected is sm \d\d|minimum capability : \d|gpu has capability [\d(,)]+ too old
    {CUDA_SAYS} (named symbol not found|invalid device symbol|operation not supported)
    """,
    keywords=rf"\bgpus?\b|capabilit|sm_?\d\d|graphics.card|geforce|rtx {REFUSED_WORD}",
    summary="This feature of the package needs another GPU than this one.",
    fix="Turn the feature off, as by using a wider or plainer type or attention kernel. Or "
    "use a release of the package that supports this GPU, or a GPU that it lists.",
    otherwise="driver-too-old",
)
cause.symptom(
    keywords=r"cuda|cublas|cudnn|cutlass|kernel error|fail",
    only_if=lambda fact: fact.host.capability and _is_newer_than_its_cuda(fact),
)
cause.state(
    "cudnn-unsupported",
    "This cuDNN has no code for this GPU. From 9.11 it has none for those before Turing.",
    lambda fact: libraries.cudnn(fact.host, fact.fields["cuda"], "--upgrade"),
)
