"""No copy of a library, or of another part of the toolkit, is on disk."""

import re
from dataclasses import replace

from cudaward_doctor.cause import (
    FRAMEWORKS,
    Cause,
    Check,
    Odds,
    Verdict,
    framework_of,
    replay,
    shows,
    where,
)
from cudaward_doctor.causes._files import asker_of, installation
from cudaward_doctor.facts import NotFound, Observed
from cudaward_doctor.fixes import builds, libraries
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.frameworks import is_of_gpu_stack, package_of_module
from cudaward_doctor.installed.names import dotted
from cudaward_doctor.installed.search import Miss


def _usual_fix(fact: Observed) -> Proposal:
    package, host = framework_of(fact), fact.host
    if fact.library and (proposal := libraries.provide(host, fact.library)):
        return proposal
    if package == "tensorflow" and host.system == "linux":
        return pip("Install TensorFlow's own CUDA libraries.", "tensorflow[and-cuda]")
    if package == "onnxruntime" and "tensorrt" in " ".join(fact.evidence).lower():
        return install(
            "Install the TensorRT that this onnxruntime-gpu is for, and put it on "
            f"{host.variable}. "
            "Or ask only for CUDAExecutionProvider."
        )
    if package == "onnxruntime":
        text = "Install the CUDA and the cuDNN that this onnxruntime-gpu is for. From 1.21, the "
        text += "command brings them, and `onnxruntime.preload_dlls()` loads them."
        return pip(text, "onnxruntime-gpu[cuda,cudnn]")
    if package == "bitsandbytes":
        return pip("Upgrade bitsandbytes, which then uses torch's CUDA.", "--upgrade", package)
    return install(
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
        if catalog.release_of(name) and asker:
            proposal = proposal.adding(f"Or install a build of {asker} for the CUDA that you have.")
        if host.variable not in proposal.text and catalog.release_of(name) and not proposal.install:
            proposal = proposal.adding(
                f"If it is there already, put its folder on {host.variable}."
            )
        summary = f"{name.file} is not installed."
        return cause.verdict(fact, summary, proposal, Odds.USUAL)
    summary = f"{name.file} is not in any of the usual places."
    links = (each.copy.path for each in fact.copies if each.copy.fault == "dangling")
    if link := next((f for f in links if f.name == name.file and fact.search.was_tried(f)), None):
        summary = f"{host.seen(link)} is a link to a file that is gone."
        proposal = libraries.displacement(host, str(link), "Install the library again.")
    return cause.verdict(fact, summary, proposal)


def _some_dll(fact: Observed) -> Proposal:
    if "onnxruntime_providers" in " ".join(fact.evidence):
        return _usual_fix(fact)
    if framework_of(fact) == "torch":
        return libraries.VISUAL_CPP.adding("If this is torch 2.4.0, which needs more, upgrade it.")
    if framework_of(fact) in ("pycuda", "cupy", "llama-cpp-python"):
        text = "Install the CUDA toolkit that the package was built for. Then, since Python 3.8 "
        return install(text + "ignores PATH, call os.add_dll_directory on its bin folder first.")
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
    line = (
        f"dnf install {python}-devel"
        if fact.host.shows("fedora")
        else f"apt-get install {python}-dev"
    )
    return install("Install them.", f"sudo {line}")


def _module(fact: Observed) -> Proposal:
    # Anyone may publish a package under a module's name, so only known ones are named.
    text = "Install its package, whose name may differ, or use the interpreter that has it."
    module, host = fact.fields["module"], fact.host
    for user in (host.packages[each] for each in reversed(host.in_use) if each in host.packages):
        for wanted in user.requirements:
            if wanted.name == package_of_module(module) != "torch" and not wanted.url:
                requirement = f"{wanted.name}{wanted.specifier}"
                return pip(f"Install {wanted.name}, which {user} requires.", requirement)
    if module == "torch" and fact.host.shows("windows"):  # the default index has no CUDA build
        return replace(builds.gpu_build(fact.host, module), text=text)
    if module in ("torch", "torchvision", "torchaudio", "numba", "pycuda", "xgboost", "numpy"):
        return pip(text, module)
    if module in ("tensorflow", "jax", "cupy", "onnxruntime") and fact.host.system == "linux":
        return replace(builds.gpu_build(fact.host, module), text=text, uninstall=())
    return install(text)


_OR_ELSEWHERE = "library-off-path version-mismatch"
cause.warning(
    """
    DLL load failed...The specified module could not be found
    DLL load failed<:| while importing>
    Unable to load DLL ~: The specified module
    [<WinError|Error> 126]
    LoadLibrary failed with error 126
    .dll~error <code|code:|code is|> 126
    <exit code -1073741515|0xC0000135>
    Visual C++ Redistributable is not installed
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
    """,
    "A CUDA library would not load, and the message does not say which.",
    otherwise=_OR_ELSEWHERE,
)
cause.error(
    """
    <CUDA binary|library version|Library> not found<:| at> ...libbitsandbytes_cuda
    Could not find the bitsandbytes CUDA binary at
    """,
    "This bitsandbytes has no library for the CUDA that torch was built for.",
    package="bitsandbytes",
)
cause.root(
    """
    catastrophic error: cannot open source file <vector_types|cuda_fp16|cuda_bf16|cuda_runtime>
    catastrophic error: <cannot open|could not open> source file <crt/|nv/target|cuda/std|mma.h>
    catastrophic error: could not open source file <vector_types|cuda_fp16|cuda_bf16|cuda_runtime>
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
cause.error(
    "Ninja is required to load C++ extensions",
    "torch compiles extensions with ninja, which is not on PATH.",
    pip("Install it, and run from the activated environment.", "ninja"),
)
cause.error(
    "Cannot find a working triton installation",
    "torch.compile needs Triton for a GPU, and it is not installed.",
    lambda fact: pip("Install it.", "triton-windows" if fact.host.shows("windows") else "triton"),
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
    "ModuleNotFoundError: No module named {word}",
    "The Python module {word} is not installed for the interpreter that ran.",
    lambda fact: _module(replace(fact, fields={"module": fact.fields["word"]})),
    otherwise="broken-install",
    only_if=lambda fact: fact.fields["word"] in FRAMEWORKS and not fact.host.disk,
)
