"""Proposals that install a framework's build for this GPU, this driver or this CUDA."""

from __future__ import annotations

import re
from dataclasses import replace

from cudaward_doctor.fixes.libraries import CONDA, cuda_major, index_for, old_toolkit
from cudaward_doctor.fixes.proposal import Proposal, advise, export, install, pip
from cudaward_doctor.host import Host
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.names import LibraryName

_TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
_WSL = "Run it in WSL 2, where the Linux build works."
# Packages with no CUDA wheels, and what makes their build use CUDA.
_FROM_SOURCE = {
    "opencv-python": "the CMake option -DWITH_CUDA=ON and opencv_contrib",
    "llama-cpp-python": "CMAKE_ARGS=-DGGML_CUDA=on and pip's --force-reinstall --no-cache-dir",
    "llama.cpp": "the CMake option -DGGML_CUDA=on, or take a release with CUDA in its name",
    "ffmpeg": "nv-codec-headers and --enable-nvenc, or take a build that lists nvenc",
    "lightgbm": "the CMake option -DUSE_CUDA=ON, or -DUSE_GPU=ON for OpenCL",
    "ctranslate2": "-DWITH_CUDA=ON. Only its wheels for x86-64 have it",
    "dlib": "CUDA and cuDNN where CMake finds them",
    "dgl": "-DUSE_CUDA=ON, or take a CUDA wheel from DGL's own index",
    "mmcv": "FORCE_CUDA=1 set for pip, or let `mim install mmcv` pick the CUDA wheel",
}
_ONNXRUNTIME_FOR = {11: "<1.19", 12: ">=1.19,<1.27", 13: ">=1.27"}


def torch_tag(host: Host) -> str:
    """Of PyTorch's CUDA builds, the one that suits what is known of the GPU and the driver."""
    if host.capability >= (10, 0):
        return "cu130" if host.driver_cuda >= (13,) else "cu128"
    if () < host.driver_cuda < (12,):
        return "cu118"
    return "cu126" if host.capability or () < host.driver_cuda < (12, 8) else "cu128"


def torch_build(host: Host, tag: str, text: str) -> Proposal:
    """Its companions go too, since each is built for one release. A log need not show them."""
    family = [
        x for x in _TORCH_FAMILY[1:] if not host.disk or host.version_of(x) or x in host.in_use
    ]
    return pip(text, "--upgrade", "--force-reinstall", "torch", *family, *index_for(f"+{tag}"))


def gpu_build(host: Host, package: str | None, replacing: tuple[str, ...] = ()) -> Proposal:
    """`replacing` has the distributions that are there, if the disk has shown them."""
    major, is_windows = cuda_major(host), host.shows("windows")
    if host.shows("macos"):
        return advise(
            "No build for today's Macs has CUDA. Have the program use the CPU, or Apple's GPU "
            "(`mps` in PyTorch), and not `cuda`."
        )
    if package in _FROM_SOURCE:
        text = f"The usual builds of {package} have no CUDA. Build it from source, with"
        return install(f"{text} {_FROM_SOURCE[package]}.")
    if host.shows("jetson"):
        return install(f"Install NVIDIA's build of {package or 'it'} for your JetPack release.")
    if package in _TORCH_FAMILY:
        return torch_build(host, torch_tag(host), "Install a CUDA build of torch.")
    if package == "tensorflow":
        return _tensorflow(host, replacing)
    if package in ("jax", "jaxlib"):
        if is_windows:
            return advise(f"JAX has no CUDA build for Windows. {_WSL}")
        return pip("Install JAX's CUDA plugin.", "--upgrade", f"jax[cuda{max(major, 12)}]")
    if package == "faiss":
        text = "Install Faiss's GPU build in place of faiss-cpu."
        return install(text, f'{CONDA} "faiss=*=*cuda*"')
    swaps = {
        "onnxruntime": (_onnxruntime(major), ("onnxruntime", "onnxruntime-gpu")),
        "paddlepaddle": ("paddlepaddle-gpu", ("paddlepaddle",)),
        "mxnet": ("mxnet-cu117", ("mxnet",)),
        "xgboost": ("xgboost", ("xgboost",)),
        "cupy": (f"cupy-cuda{major}x", ()),
    }
    is_unbuilt = host.shows("arm") or (is_windows and package == "mxnet")
    if package in swaps and not is_unbuilt:
        wanted, usual = swaps[package]
        text = f"Install the GPU build of {package}, in place of every other build of it."
        return pip(text, wanted, uninstall=replacing or usual)
    if package == "bitsandbytes":
        text = "Install a current bitsandbytes, beside a CUDA build of torch. An old one needs "
        return pip(f"{text}libcudart.so's folder on {host.variable}.", "--upgrade", package)
    return install(
        f"Install a GPU build of {package or 'the package'}, or delete its build folder and build "
        "it again where nvcc is on PATH. An extension of PyTorch also needs a CUDA build of torch, "
        "CUDA_HOME and FORCE_CUDA=1."
    )


def _onnxruntime(major: int, extras: str = "") -> str:
    return f"onnxruntime-gpu{extras}{_ONNXRUNTIME_FOR[major]}"


def _tensorflow(host: Host, replacing: tuple[str, ...]) -> Proposal:
    version = host.version_of((*replacing, "tensorflow")[0])
    if () < names.numbers(version) < (2, 1):
        text = "Before 2.1, TensorFlow's GPU build is tensorflow-gpu."
        return pip(text, f"tensorflow-gpu=={version}", uninstall=replacing)
    if host.shows("windows"):
        return install(
            f"TensorFlow has no GPU build for Windows after 2.10. {_WSL} Or use 2.10 with Python "
            "3.10, CUDA 11.2 and cuDNN 8.1; before 2.1 the GPU build is tensorflow-gpu."
        )
    return pip("Install TensorFlow with its CUDA.", "tensorflow[and-cuda]", uninstall=replacing)


def build_for(host: Host, package: str | None, major: int) -> Proposal | None:
    """The build of `package` for this CUDA, where it has one for each."""
    text = f"Install the build of {package} for CUDA {major}."
    if package is None or major not in (11, 12, 13) or host.shows("macos", "jetson"):
        return None
    if package in _TORCH_FAMILY:
        tag = {11: "cu118", 12: "cu128" if host.capability >= (10, 0) else "cu126", 13: "cu130"}
        return torch_build(host, tag[major], text)
    if package.startswith("onnxruntime"):
        return pip(text + " It needs cuDNN 9." * (major > 11), "--upgrade", _onnxruntime(major))
    if package in ("jax", "jaxlib") and major >= 12:
        return pip(text, "--upgrade", f"jax[cuda{major}]")
    if package == "cupy":
        return pip(f"{text} It must be the only CuPy that is installed.", f"cupy-cuda{major}x")
    if built := re.fullmatch(r"(cupy-cuda|faiss-gpu-cu)\d+x?", package):
        wanted = f"{built[1]}{major}" + "x" * package.startswith("cupy")
        return pip(f"Install {wanted}, its build for CUDA {major}.", wanted, uninstall=(package,))
    return None


# Its wheels bring none of these, but for cuDNN's parts, which their own cuDNN would find.
_NOT_OF_TORCH = ("cudnn_", "nvinfer", "nvonnx", "cutensor", "npp", "nvjpeg")


def own_libraries(host: Host, package: str | None, major: int | None = None) -> Proposal | None:
    """Has pip bring the whole set of libraries that a framework was built for."""
    major, is_linux = major or cuda_major(host), host.system == "linux"
    current, unset = max(major, 12), f"Then run it with {host.variable} unset."
    if host.shows("macos", "jetson"):
        return None
    if package == "torch" and is_linux:
        text = "Reinstall torch with its NVIDIA wheels, which must be in the same site-packages."
        if version := host.version_of("torch"):
            return pip(text, "--force-reinstall", f"torch=={version}", *index_for(version))
        text += " If pip finds nothing to do, add --force-reinstall and torch's version."
        return pip(text, "torch")
    if package in ("jax", "jaxlib") and is_linux:
        return pip(f"Install JAX's own libraries. {unset}", "--upgrade", f"jax[cuda{current}]")
    is_recent = not () < names.numbers(host.version_of("tensorflow")) < (2, 14)
    if package == "tensorflow" and is_linux and is_recent:
        text = (
            f"Install TensorFlow's own libraries, which it has from 2.14. {unset} If they are "
            "there and it misses them, add their folders, site-packages/nvidia/*/lib, instead."
        )
        return pip(text, "tensorflow[and-cuda]")
    if package == "onnxruntime":
        text = (
            f"Install onnxruntime-gpu with its CUDA {current} and cuDNN 9, and call "
            "`onnxruntime.preload_dlls()` before making a session. Ask only for "
            "CUDAExecutionProvider, unless TensorRT is installed too."
        )
        return pip(text, "--upgrade", _onnxruntime(current, "[cuda,cudnn]"))
    if package == "bitsandbytes":
        return pip("Upgrade bitsandbytes, which then uses torch's CUDA.", "--upgrade", package)
    if package == "numba":
        return pip("Install Numba's CUDA target with its libraries.", f"numba-cuda[cu{current}]")
    if package == "cupy" and major >= 12:
        text = "Install CuPy with its libraries, as the only CuPy package."
        return pip(text, "--upgrade", f"cupy-cuda{major}x[ctk]")
    return None


def libraries_of(host: Host, package: str | None, name: LibraryName) -> Proposal | None:
    """For a log, which names one library where the package lacks, or wants, a whole set."""
    majors, is_cudnn = catalog.wheel_releases(name), name.stem.startswith("cudnn")
    major = cuda_major(host, majors or catalog.WHEEL_RELEASES)
    if name.stem.startswith("nvvm"):
        return own_libraries(host, "numba")
    if host.shows("macos", "jetson") or name.is_driver:
        return None
    if package == "tensorflow" and (name.stem, name.version) == ("cusolver", (10,)):
        return old_toolkit(host, min([(11, 0), *(x[:2] for x in host.toolkits if x[1:])]))
    if not majors:
        return None
    if package == "tensorflow" and 11 in majors and name.version != (9,):
        return old_toolkit(host, (11, 2)).after("TensorFlow 2.5 to 2.11 needs a whole set.")
    # No other framework's set has an optional one.
    is_spare = name.stem.startswith(_NOT_OF_TORCH) if package == "torch" else name.is_optional
    if not is_spare and (proposal := own_libraries(host, package, major)):
        return proposal
    if not is_cudnn or not name.version:
        return None
    if package == "ctranslate2" and name.version[0] == 8:
        return pip("Upgrade CTranslate2, which from 4.5 uses torch's cuDNN 9.", "ctranslate2>=4.5")
    # In site-packages it would replace the cuDNN that another framework needs.
    folder, wheel = f"cudnn{name.version[0]}", catalog.requirement_for(name, major)
    inside = f"{folder}/{catalog.folder_in_wheel(name, major)}"
    text = f"Install cuDNN {name.version[0]} in a folder of its own, and add {inside} to "
    text += f"{host.variable}." + " Or upgrade the package to one for cuDNN 9." * (
        name.version < (9,)
    )
    commands = (export(host.variable, f"$PWD/{inside}"),) * (host.system == "linux")
    return replace(pip(text, "--no-deps", "--target", folder, wheel), commands=commands)
