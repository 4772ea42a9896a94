"""The package was built without CUDA."""

from dataclasses import replace

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, caller_of, framework_of, shows
from cudaward_doctor.causes._files import extension_of, has_near_miss
from cudaward_doctor.facts import CpuBuild, NotFound, Observed, Weight
from cudaward_doctor.fixes import builds, packages
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.installed.frameworks import package_of_module
from cudaward_doctor.prose import BUILT, CANNOT, GPU_WORD, GPUS, IS, MATTERS, A


def _fix(fact: Observed) -> Proposal:
    proposal = builds.gpu_build(fact.host, package := framework_of(fact))
    if fact.host.disk or fact.host.shows("macos"):
        return proposal
    if fact.weight is Weight.SYMPTOM:
        text = "Install its framework's GPU build: for torch, the command at pytorch.org does that."
        proposal = (proposal if package else install(text)).adding(
            "If it is one already, update the driver: `nvidia-smi` must work where the program "
            "runs and show that build's CUDA or a later one. CUDA_VISIBLE_DEVICES must not hide "
            "the GPU."
        )
    without = "On a Mac, or with no NVIDIA GPU, ask for another device than `cuda` instead."
    return proposal.adding(without * (not fact.host.shows("smi-works", "jetson")))


cause = Cause(
    "cpu-only-build",
    lambda fact: f"This build of {framework_of(fact) or 'the package'} has no CUDA in it.",
    _fix,
    Check("python -m pip list", "shows a CPU build, or no package of NVIDIA's beside it"),
    overrides=("library-missing", "broken-install"),
)


def _is_built_for_gpus(fact: Observed) -> bool:
    package, host = framework_of(fact), fact.host
    if package in ("tensorflow", "jax"):
        return host.shows("tensorflow-has-cuda" if package == "tensorflow" else "jax-has-cuda")
    return package in (None, "torch") and host.shows("gpu-build") and not host.shows("cpu-build")


cause.when(Odds.RULED_OUT, test=_is_built_for_gpus)
cause.when(Odds.CERTAIN, "cpu-build")
cause.when(Odds.RULED_OUT, test=lambda fact: fact.host.disk and fact.host.shows("driver-loaded"))
cause.when(Odds.LIKELY, "smi-works")
# There the default index has only torch's CPU build.
cause.when(Odds.LIKELY, test=lambda x: x.host.shows("windows") and framework_of(x) == "torch")


@cause.rule(CpuBuild)
def _by_its_files(fact: CpuBuild) -> Verdict:
    framework, package = fact.framework, package_of_module(fact.module)
    what = framework.distribution if framework else fact.module
    summary = f"{what} is built without CUDA, so no driver or toolkit can make it use a GPU."
    installed = (
        tuple(x.name for x in (framework.distribution, *framework.overwritten)) if framework else ()
    )
    proposal = builds.gpu_build(fact.host, package, installed)
    if framework and (gpu := framework.displaced_gpu_build):
        summary = f"{what}, which has no CUDA, has overwritten the files of {gpu}."
        pin = f"{gpu.name}=={gpu.version}"
        proposal = pip(
            "Install only the GPU build.",
            "--force-reinstall",
            "--no-deps",
            pin,
            uninstall=installed,
        )
    return cause.verdict(fact, summary, proposal, subject=package)


@cause.rule(NotFound)
def _lacks_its_cuda_half(fact: NotFound) -> Verdict | None:
    host = fact.host
    if (
        fact.name.stem not in ("torch_cuda", "c10_cuda")
        or has_near_miss(fact)
        or "+cu" in host.version_of("torch")
    ):
        return None
    is_shown = host.shows("cpu-build") or host.version_of("torch").endswith("+cpu")
    summary = f"An extension needs {fact.name.file}, which a CPU build of torch lacks."
    odds = Odds.CERTAIN if is_shown else Odds.LIKELY
    proposal = builds.gpu_build(host, "torch")
    if not is_shown:
        proposal = proposal.adding("If it is one already, import torch before the extension.")
    if (extension := extension_of(fact)) or not is_shown:
        proposal = proposal.adding(f"Name the release that {extension or 'the extension'} is for.")
    return cause.verdict(fact, summary, proposal, odds, subject="torch", weight=Weight.ROOT)


cause.error(
    """
    Torch not compiled with CUDA enabled
    <PyTorch|torch> is not linked with support for cuda devices
    Cannot <initialize CUDA|get CUDA generator> without ATen_cuda library
    module 'torch._C' has no attribute '_cuda_
    aten::...from the 'CUDA' backend......for these backends: [CPU, <Meta|Quantized|Mk>
    Could not run 'aten::empty~' with arguments from the 'CUDA' backend
    """,
    package="torch",
)
cause.error(
    "Could not run 'torchvision::...' with arguments from the 'CUDA' backend",
    fix=lambda fact: (
        packages.agree(fact.host, "torchvision", "torch")
        if "+cu" in fact.host.version_of("torch")
        else builds.gpu_build(replace(fact.host, in_use=["torchvision"]), "torchvision")
    ),
    package="torchvision",
)
cause.root("with CUDA ~(you have {n}+cpu)", package="torch")
cause.error(
    "Distributed package doesn't have NCCL built in",
    "This torch has no NCCL, as no build for the CPU, Windows or macOS has.",
    "Use the `gloo` backend, or a CUDA build of torch on Linux.",
)
cause.error(
    """
    <CUDA|Tensorrt>ExecutionProvider is not in available provider names
    CUDAExecutionProvider as an ONNX Runtime execution provider, but the available
    CUDA execution provider is not enabled in this build
    CUDAExecutionProvider is not <offered|available>
    get_available_providers()<)|> [<AzureExecutionProvider, |>CPUExecutionProvider]
    """,
    package="onnxruntime",
)
cause.error(
    """
    Cannot use GPU because you have installed CPU version PaddlePaddle
    while you are using paddlepaddle cpu version
    """,
    package="paddlepaddle",
)
cause.root("libbitsandbytes_cpu.so: undefined symbol: c", package="bitsandbytes")
cause.error("Invalid Input: 'gpu_hist', valid values", package="xgboost")
cause.error("is_built_with_cuda()<|)|:> False", package="tensorflow")
cause.error(
    "<has no attribute|NameError: name> <StandardGpu|GpuResources|index_cpu_to_|GpuIndex"
    "|GpuClonerOp|GpuMultiple>",
    package="faiss",
)
cause.error(
    """
    has no attribute cuda_GpuMat
    module 'cv2.cuda' has no attribute
    -216:No CUDA support
    cuda.getCudaEnabledDeviceCount()<)|> 0$
    """,
    package="opencv-python",
)
cause.error(
    "Unknown <encoder|decoder> '~_<nvenc|cuvid>\nUnrecognized hwaccel: cuda", package="ffmpeg"
)
cause.error("<GPU|CUDA> Tree Learner was not enabled in this build", package="lightgbm")
cause.error(
    """
    Not compiled with <GPU|CUDA> support
    : GPU is not enabled
    Cannot use GPU in CPU-only Caffe
    implementation for device cuda:{n} not found
    Device API <gpu|cuda> is not enabled
    Operator ~ <is not implemented for GPU|does not support cuda device>
    """,
    fix=lambda fact: builds.gpu_build(fact.host, _named_or_innermost(fact)),
)
cause.symptom(
    """
    a CUDA-enabled jaxlib is not installed
    has no attribute 'GpuAllocatorConfig'
    No GPU/TPU found, falling back to CPU
    Unknown backend<: 'gpu' requested| cuda| gpu>
    Backend 'cuda' is not in the list of known backends
    jax.devices()<)|> [CpuDevice(id=0)]
    """,
    "JAX has no CUDA plugin, or its plugin did not start.",
    otherwise="library-shadowed driver-missing",
    package="jax",
)
cause.symptom(
    "Applied providers: ['CPUExecutionProvider']",
    otherwise="library-missing",
    package="onnxruntime",
    only_if=lambda fact: fact.host.disk is None,
)
cause.symptom(
    """
    bitsandbytes was compiled without GPU support
    library version not found: lib<s|>bitsandbytes_cpu
    'NoneType' object has no attribute 'c<quantize|dequantize|get_col|adam|int8|igemm>
    """,
    otherwise="library-missing",
    package="bitsandbytes",
)
cause.symptom(
    """
    Cannot assign a device ......GPU...but available devices are
    Cannot assign a device ...Could not satisfy explicit device specification...no devices match
    Could not satisfy device specification ......All available devices
    Device mapping: no known devices
    No OpKernel was registered to support Op ......Registered devices: [CPU<]|, XLA_CPU]>
    Num GPUs Available<:|> 0
    SystemError: GPU device not found
    list_physical_devices('GPU')<))|)|> []
    test.is_gpu_available()<)|))|:|> False
    """,
    "TensorFlow has no GPU device and gives no CUDA error, so it is a CPU-only build.",
    otherwise="device-hidden no-device gpu-unsupported",
    package="tensorflow",
    only_if=lambda fact: (
        not fact.host.shows("gpu-works") or not fact.host.shows("tensorflow-has-cuda")
    ),
)
_SEES_NONE = "The framework sees no GPU and gives no CUDA error, so it is a CPU-only build."
_OR_THE_MACHINE = "driver-missing device-hidden no-device driver-too-old"
cause.symptom(
    """
    cuda.is_available<()|())|()))|():|() is|() returns|() =|()) #|() should be True but is|:> False
    <CUDA|GPU> available: False
    Invalid CUDA <device=|--device>~requested
    <addmm_impl_cpu_|LayerNormKernelImpl|slow_conv2d_cpu> not implemented for 'Half'
    torch.cuda.is_available()~+<cpu|cu{n}><,|> False
    torch.cuda.device_count()<)|> 0$
    No CUDA runtime is found, using CUDA_HOME
    <: 0 active drivers ([])|Failed to infer device type|Not enough GPU hardware devices>
    Torch is not able to use GPU
    Your device does not support the current version of Torch/CUDA
    Is CUDA available: False...Nvidia driver version: {n}
    But your machine only has: []
    Your setup doesn't support bf16/gpu
    Unknown compute capability. Specify the target compute capabilities
    """,
    _SEES_NONE,
    otherwise=_OR_THE_MACHINE,
    package="torch",
    only_if=shows(unless=("gpu-works",)),
)
cause.symptom(
    prose=f"""
    cuda {IS} (not (available|detected)|unavailable|(requested|required) ,? but (it)? {IS} no)
    (can only be used|is only supported|only works) (on|with) {GPUS} {MATTERS}
    {CANNOT} find any torch accelerator|no cuda (support|runtime) {IS} (found|detected|available)
    """,
    keywords=rf"""
    {GPU_WORD} (not|n't)\s(be\s)?(avail|found|find|detect|access|enabled|use)|unavail|neither|none
    {GPU_WORD} \b(no|an?|without)\s(cuda|gpu|nvidia|accel) \bno\b|need|requir|must
    """,
    summary=_SEES_NONE,
    otherwise=_OR_THE_MACHINE,
    only_if=shows(unless=("gpu-works",)),
)
cause.warning(
    prose=rf"""
    (not|wasnt|isnt) (been)? {BUILT} (with|for) (cuda|gpu) (?![\d-]|version|kernel|arch)
    {BUILT} (without|with no) (cuda|gpu) (?!-?aware|direct|graph)
    (cuda|gpu) (support|backend|acceleration) {IS} not (enabled|compiled|built|included)
    (please|must|to) (re-?)? (compile|build) \w{{0,20}} with (cuda|gpu) (support|enabled|to)
    {BUILT} with cpu only flag|(for|in|is) {A} cpu -? only (build|version|mode)
    compile \w{{0,20}} with use cuda = (1|on) to|please install the (cuda|gpu) version of
    """,
    keywords=rf"{GPU_WORD} compil|buil[dt] without|cpu.only|=on\b|with\s(cuda|gpu)\ssupport",
    only_if=shows(unless=("cuda-called",)),
)


def _named_or_innermost(fact: Observed) -> str | None:
    """These are an extension's words, and torch beside it may well have CUDA."""
    package = framework_of(fact)
    return caller_of(fact.host, "torch") if package == "torch" else package
