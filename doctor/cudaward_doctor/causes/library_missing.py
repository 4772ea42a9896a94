"""No copy of a library, or of another part of the toolkit, is on disk."""

import re
from dataclasses import replace

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, framework_of, replay, shows, where
from cudaward_doctor.causes._files import asker_of, installation
from cudaward_doctor.facts import NotFound, Observed
from cudaward_doctor.fixes import builds, libraries
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.host import Host
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.frameworks import is_of_gpu_stack, package_of_module
from cudaward_doctor.installed.names import dotted
from cudaward_doctor.installed.search import Miss
from cudaward_doctor.prose import MISSING_WORD

_FIND_WHEELS = ("torch", "jax", "jaxlib", "onnxruntime", "bitsandbytes")
_ON_THE_INDEX = (
    *("torch", "torchvision", "torchaudio", "numba", "pycuda", "xgboost", "numpy", "xformers"),
    *("bitsandbytes", "tensorrt", "deepspeed", "vllm", "ctranslate2", "triton"),
)
_WITH_A_GPU_BUILD = ("tensorflow", "jax", "cupy", "onnxruntime")
_KNOWN_BY_NAME = ("flash_attn", "faiss", "mmcv", "mxnet", "paddle", "theano", "skcuda", "cntk")


def _usual_fix(fact: Observed) -> Proposal:
    package, host = framework_of(fact), fact.host
    if fact.library and (proposal := libraries.provide(host, fact.library)):
        return proposal
    return (package != "torch" and builds.own_libraries(host, package)) or install(
        f"Install the CUDA toolkit and the cuDNN that {package or 'the package'} was built for, "
        f"and put their libraries' folder on {host.variable}."
    )


cause = Cause(
    "library-missing",
    "{lib} is not installed.",
    _usual_fix,
    Check(replay, "finds no copy on disk"),
    where("finds none, and there is none elsewhere on disk"),
)


@cause.rule(NotFound)
def _nowhere(fact: NotFound) -> Verdict | None:
    host, name, nearest = fact.host, fact.name, fact.nearest
    if name.is_driver or (nearest and nearest.miss <= Miss.VERSION and fact.search):
        return None
    asker = asker_of(fact)
    proposal = installation(fact) or install(
        f"Add the folder that has {name.file} to {host.variable}, or install its package."
    ).adding(f"If it should have come with {asker}, reinstall that." if asker else "")
    if fact.search is None:
        if catalog.component_of(name):
            other = f"Or use a build of {asker or 'the program'} for the CUDA that you have."
            proposal = proposal.adding(other * bool(name.version))
            proposal = proposal.after(_unless_on_disk(fact.host) * (asker not in _FIND_WHEELS))
        elif name.version and not catalog.system_package_of(name):
            proposal = proposal.adding("If you have another version, build the program for that.")
        summary = f"{name.file} is not installed."
        return cause.verdict(fact, summary, proposal, Odds.USUAL)
    summary = f"{name.file} is not in any of the usual places."
    links = (each.copy.path for each in fact.copies if each.copy.fault == "dangling")
    if link := next((f for f in links if f.name == name.file and fact.search.was_tried(f)), None):
        summary = f"{host.seen(link)} is a link to a file that is gone."
        proposal = libraries.displacement(host, str(link), "Install the library again.")
    return cause.verdict(fact, summary, proposal)


def _unless_on_disk(host: Host) -> str:
    """A log cannot show that no copy exists, and a copy spares a large download."""
    usual = {"linux": "/usr/local/cuda/lib64", "macos": "/usr/local/cuda/lib"}
    folder = usual.get(host.system, "the toolkit's bin folder")
    return f"If it is on disk, as in {folder}, add its folder to {host.variable}. If not:"


def _some_dll(fact: Observed) -> Proposal:
    package = framework_of(fact)
    if package == "onnxruntime" and "DLL load failed" not in " ".join(fact.evidence):
        return _usual_fix(fact)  # its core has loaded, so the C++ runtime is there
    if package == "torch":
        text = "Then upgrade torch if it is 2.3.0 or 2.4.0, which lack DLLs, or else reinstall it."
        return libraries.VISUAL_CPP.adding(text)
    if package in ("pycuda", "cupy", "llama-cpp-python", "mxnet", "dgl", "tensorrt"):
        return install(
            f"Install the CUDA toolkit and the cuDNN that {package} was built for, and put their "
            "bin folder on PATH. Python 3.8 and later need os.add_dll_directory on it too."
        )
    return libraries.VISUAL_CPP.adding(
        "That is the usual one. If the package is a GPU build, it also needs the DLLs of its own "
        "CUDA and cuDNN releases, which Python 3.8 and later find through os.add_dll_directory."
    )


def _headers(fact: Observed) -> Proposal:
    shown = re.search(r"cuda-(1[1-3])\.(\d+)", " ".join(fact.evidence))
    major = int(shown[1]) if shown else libraries.cuda_major(fact.host)
    wheel = catalog.requirement_for(names.parse("libcudart.so"), major)
    text = "Install them in the same minor release as NVRTC, or set CUDA_PATH to a whole toolkit."
    return pip(text, wheel + (f"=={major}.{shown[2]}.*" if shown else ""))


def _python_headers(fact: Observed) -> Proposal:
    if fact.host.shows("windows"):
        return install("Copy `include` and `libs` from a full Python of the same version.")
    python = f"python{dotted(fact.host.python) or 3}"
    manager, suffix = ("dnf", "devel") if fact.host.shows("fedora") else ("apt-get", "dev")
    return install("Install Python's headers.", f"sudo {manager} install {python}-{suffix}")


def _module(fact: Observed) -> Proposal:
    # Anyone may publish a package under a module's name, so only known ones are named.
    text = "Install its package, whose name may differ, or use the interpreter that has it."
    module, host = fact.fields.get("module") or fact.fields.get("word", "triton"), fact.host
    for user in (host.packages[each] for each in reversed(host.in_use) if each in host.packages):
        for wanted in user.requirements:
            if wanted.name == package_of_module(module) != "torch" and not wanted.url:
                requirement = f"{wanted.name}{wanted.specifier}"
                return pip(f"Install {wanted.name}, which {user} requires.", requirement)
    if module == "torch" and fact.host.shows("windows"):  # the default index has no CUDA build
        return replace(builds.gpu_build(fact.host, module), text=text)
    if module == "triton" and host.shows("windows"):
        return pip(text, "triton-windows")
    if module == "flash_attn" and host.shows("linux"):
        return pip(text, "--no-build-isolation", "flash-attn")
    if module in _ON_THE_INDEX:
        return pip(text, module)
    if module in _WITH_A_GPU_BUILD and fact.host.system == "linux":
        return replace(builds.gpu_build(fact.host, module), text=text, uninstall=())
    return install(text)


def _is_a_gpu_package(fact: Observed) -> bool:
    module = fact.fields["word"]
    is_known = module.lower() in (*_ON_THE_INDEX, *_WITH_A_GPU_BUILD, *_KNOWN_BY_NAME)
    return is_known and module != "numpy" and not fact.host.disk


_OR_ELSEWHERE = "library-off-path version-mismatch"
cause.warning(
    """
    DLL load failed...The specified module could not be found
    DLL load failed<:| while importing>
    Unable to load DLL ~: The specified module
    WinError 126
    [Error 126]
    LoadLibrary failed with error 126
    .dll~error <code|code:|code is|> 126
    <exit code -1073741515|0xC0000135>
    Visual C++ Redistributable is not installed
    .dll: Can't find dependent libraries
    Library (xgboost.dll) could not be loaded
    cannot import name ~ from 'onnxruntime.capi._pybind_state
    """,
    "A DLL that the module needs was not found, and Windows does not say which.",
    _some_dll,
    otherwise=f"package-mismatch {_OR_ELSEWHERE}",
)
cause.error(
    "126]...Error loading {by} or one of its dependencies",
    "{by}, or a DLL that it needs, was not found. Windows does not say which.",
    _some_dll,
    otherwise=_OR_ELSEWHERE,
)
cause.root(
    "Could not find module ...-packages{by} (or one of its dependencies)",
    "A DLL that {by} needs was not found. Windows does not say which.",
    _some_dll,
    otherwise=f"package-mismatch {_OR_ELSEWHERE}",
)
cause.symptom(
    """
    Skipping registering GPU devices
    Cannot dlopen some GPU libraries
    Failed to create <CUDA|Tensorrt>ExecutionProvider
    UnsatisfiedLinkError: no <jcu|jnv|jnicu|jnind4jcuda>~ in java.library.path
    DynamicLibNotFoundError
    CUDA_PATH is set but CUDA wasn't able to be loaded
    Failed to load library libonnxruntime_providers_cuda
    CUDA Setup failed despite GPU being available
    ExecutionProvider_Cuda: Failed to load shared library
    GpuArrayException: <Error loading library|Could not load>
    <SUBLIBRARY_UNAVAILABLE|PREREQUISITE_MISSING>
    Failed to load the native TensorFlow runtime
    No supported GPU compute capabilities found. Please check your cudatoolkit
    could not find an appropriate CUDA runtime to use
    There is no registered Platform called CUDA
    pygpu was configured but could not be imported
    """,
    "A CUDA library would not load, and the message does not say which.",
    keywords=rf"""
    cuda|cudnn|cublas|nccl|nvrtc|tensorrt|gpu librar|\.so\b|\.dll|dylib|runtime\b {MISSING_WORD}
    cudnn|cublas|nccl|nvrtc|nvtoolsext not\savailable|{MISSING_WORD}
    """,
    otherwise=_OR_ELSEWHERE,
)
cause.error(
    """
    <CUDA binary|library version|Library> not found<:| at> ...libbitsandbytes_cuda
    Could not find the bitsandbytes CUDA binary at
    bitsandbytes ~ requires the latest version of bitsandbytes
    """,
    "This bitsandbytes has no library for the CUDA that torch was built for.",
    package="bitsandbytes",
)
cause.root(
    """
    catastrophic error: <cannot|could not> open source file <vector_types|crt/|nv/target|mma.h>
    catastrophic error: <cannot|could not> open source file cuda<_fp16|_bf16|_runtime|/std>
    Failed to <auto-detect CUDA root directory|find CUDA headers>
    """,
    "NVRTC cannot find the CUDA runtime's headers.",
    _headers,
)
cause.error(
    "Python.h: No such file or directory\ninclude file Python.h not found",
    "Python's headers are not installed, and a GPU kernel's launcher is compiled against them.",
    _python_headers,
    only_if=lambda fact: any(map(is_of_gpu_stack, fact.host.in_use)),
)
cause.symptom(
    "CalledProcessError: Command '['~<gcc|cc>', '/tmp/......-lcuda",
    "Triton could not compile its launcher, which needs Python's headers and libcuda.so.",
    lambda fact: _python_headers(fact).adding(
        "If the compiler's output above says `cannot find -lcuda`, link libcuda.so to libcuda.so.1."
    ),
    otherwise="library-misnamed compiler-unsupported",
)
cause.error(
    """
    <fatal error:|Cannot open include file:> <cudnn|cudnn_version|nccl|NvInfer|cutensor>.h
    Could NOT find <CUDNN|NCCL|TensorRT> (missing
    """,
    "The build needs the headers of a library that is not part of the CUDA toolkit.",
    install(
        "Install that library with its headers, as NVIDIA's -dev packages and archives have it. "
        "Then name its folder to the build, or put it on CPATH and LIBRARY_PATH."
    ),
    otherwise="library-off-path",
    only_if=shows(unless=("did-without",)),
)
cause.error(
    "No CUDA toolset found",
    "Visual Studio lacks the toolkit's integration.",
    "Install the CUDA toolkit after Visual Studio, or copy the files in its MSBuildExtensions "
    "folder, under extras, to Visual Studio's BuildCustomizations folder.",
)
cause.ending(
    "0xC0000409\n<code|status> <-1073740791|3221226505>",
    "A library ended the process, as cuDNN does when it lacks a part or zlibwapi.dll.",
    "Put the bin folder of the cuDNN that the package is for on PATH, with a 64-bit zlibwapi.dll "
    "for cuDNN 8. Run it from a terminal, which shows the name.",
    otherwise="library-off-path crash",
    only_if=shows(unless=("debugger",)),
)
cause.error(
    "Ninja is required to load C++ extensions",
    "torch compiles extensions with ninja, which is not on PATH.",
    pip("Install it, and run from the activated environment.", "ninja"),
)
cause.error(
    "Cannot find a working triton installation",
    "torch.compile needs Triton for a GPU, and it is not installed.",
    _module,
)
cause.error(
    "DsoLoader::GetCudnnDsoHandle",
    "TensorFlow did not find cuDNN, and crashed while saying so.",
    otherwise="library-off-path",
    library="libcudnn.dylib",
    only_if=lambda fact: fact.host.shows("macos") and fact.host.shows("crashed"),
)
cause.symptom(
    "opened CUDA library libcublas~dylib locally",
    "TensorFlow opens cuDNN after cuBLAS. It did not find it, and crashed while saying so.",
    otherwise="library-off-path",
    library="libcudnn.dylib",
    only_if=shows("crashed", unless=("cudnn-opened",)),
)
cause.state(
    "no-toolkit",
    "There is a GPU, but no CUDA {cuda} toolkit with {what}.",
    lambda fact: libraries.toolkit(fact.host),
)
cause.state(
    "no-solver",
    "The CUDA {cuda} toolkit that is in use lacks {what}.",
    lambda fact: libraries.solvers(fact.host, fact.fields["cuda"]),
)
cause.state(
    "no-cudnn",
    "There is no cuDNN for CUDA {cuda}, which `nn` needs.",
    lambda fact: libraries.cudnn(fact.host, fact.fields["cuda"]),
)
cause.state(
    "no-cudnn-part",
    "cuDNN in {folder} lacks its part {lib}.",
    lambda fact: libraries.cudnn(fact.host, fact.fields["cuda"]),
)
cause.state(
    "no-interpreter",
    "The program is started by {path}, which is not there.",
    install("Use a build for this system's C library."),
)
cause.state("no-module", "The Python module {module} is not installed for {python}.", _module)
cause.warning(
    """
    <Error:|).> No module named {word}
    were not found in your environment: {word}. Run
    <Cannot use GPU,|the package> {word} <is not|seems to be not> installed
    """,
    "The Python module {word} is not installed for the interpreter that ran.",
    _module,
    otherwise="broken-install",
    only_if=_is_a_gpu_package,
)
cause.error(
    "<pip-build-env|Getting requirements to build>......No module named 'torch'",
    "pip builds the package in an environment of its own, which has no torch.",
    "Install torch first, and then the package with pip's --no-build-isolation.",
)
cause.error(
    "failed to initialize: Unable to load CUDA.",
    "JAX cannot load the runtime of the CUDA that it was built for.",
    otherwise="version-mismatch library-off-path",
    package="jax",
)
