"""Libraries, and the packages that provide them. To know another library, add a row.

`make test-catalog` checks the rows against the real packages.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from cudaward_doctor.installed import names
from cudaward_doctor.installed.names import LibraryName, Version

WHEEL_RELEASES = (12, 13, 11)  # the CUDA majors that have wheels, the safest guess first
_IN_STEP: Mapping[int, Version] = {major: (major,) for major in WHEEL_RELEASES}
_SINCE_12: Mapping[int, Version] = {12: (12,), 13: (13,)}
_LAST_UNSPLIT_RELEASE = (10, 2)  # until then, a library's version was its toolkit's
_FIRST_WHEELS = (11, 7)


class Component(NamedTuple):
    title: str
    stems: str  # a pattern
    wheel: str  # "{}" stands for "-cu12"; without it, CUDA 13's wheel has no suffix
    conda: str
    releases: Mapping[int, Version] = _IN_STEP  # by a file's major, the CUDAs whose wheels have it
    pin: str = ""  # "{}" stands for the file's major, where that is not CUDA's
    on_windows: bool = True


_OWN = "=={}.*"
_ANY = WHEEL_RELEASES
COMPONENTS = (
    Component("cudart", "cudart", "nvidia-cuda-runtime", "cuda-cudart"),
    Component("cuBLAS", "cublas|cublaslt|nvblas", "nvidia-cublas", "libcublas"),
    Component("cuDNN", r"cudnn(_\w+)?", "nvidia-cudnn{}", "cudnn", {8: (12, 11), 9: _ANY}, _OWN),
    Component("cuFFT", "cufftw?", "nvidia-cufft", "libcufft", {10: (11,), 11: (12,), 12: (13,)}),
    Component("NVRTC", "nvrtc(-builtins)?", "nvidia-cuda-nvrtc", "cuda-nvrtc"),
    Component("cuRAND", "curand", "nvidia-curand", "libcurand", {10: _ANY}),
    Component("cuSOLVER", "cusolver(mg)?", "nvidia-cusolver", "libcusolver",
              {11: (12, 11), 12: (13,)}),
    Component("cuSPARSE", "cusparse", "nvidia-cusparse", "libcusparse", {11: (11,), 12: (12, 13)}),
    Component("nvJitLink", "nvjitlink", "nvidia-nvjitlink", "libnvjitlink", _SINCE_12),
    Component("nvFatbin", "nvfatbin", "nvidia-nvfatbin", "libnvfatbin", _SINCE_12),
    Component("CUPTI", "cupti", "nvidia-cuda-cupti", "cuda-cupti"),
    Component("NVTX", "nvtoolsext", "nvidia-nvtx", "cuda-nvtx", {1: (12, 11)}, "<12.9", False),
    Component("NPP", r"npp(c|s|i\w*)", "nvidia-npp", "libnpp"),
    Component("nvJPEG", "nvjpeg", "nvidia-nvjpeg", "libnvjpeg"),
    Component("cuFile", "cufile", "nvidia-cufile", "libcufile", {0: (12, 13)}, "", False),
    Component("NCCL", "nccl", "nvidia-nccl{}", "nccl", {2: _ANY}, _OWN, False),
    Component("cuSPARSELt", "cusparselt", "nvidia-cusparselt{}", "cusparselt", {0: (12, 13)}, _OWN),
    Component("NVSHMEM", "nvshmem_host", "nvidia-nvshmem{}", "libnvshmem3",
              {3: (12, 13)}, _OWN, False),
    Component("cuTENSOR", "cutensor(mg)?", "cutensor{}", "cutensor", {1: (12, 11), 2: _ANY}, _OWN),
    Component("TensorRT", r"nvinfer(_\w+)?|nvonnxparser", "tensorrt{}-libs", "", {10: _ANY}, _OWN),
)  # fmt: skip


class SystemPackage(NamedTuple):
    stems: str  # a pattern
    debian: str
    fedora: str = ""
    conda: str = ""
    brew: str = ""


# What slim containers and new Macs lack.
SYSTEM_PACKAGES = (
    SystemPackage("gomp", "libgomp1", "libgomp", "libgomp", "gcc"),
    SystemPackage("omp", "libomp-dev", "libomp", "llvm-openmp", "libomp"),
    SystemPackage(r"stdc\+\+", "libstdc++6", "libstdc++", "libstdcxx-ng", "gcc"),
    SystemPackage("gfortran|quadmath", "libgfortran5", "libgfortran", "libgfortran5", "gcc"),
    SystemPackage("atomic", "libatomic1", "libatomic"),
    SystemPackage("openblas", "libopenblas0", "openblas", "libopenblas", "openblas"),
    SystemPackage("mpi(_cxx)?", "libopenmpi-dev", "openmpi", "openmpi", "open-mpi"),
    SystemPackage("gl", "libgl1", "libglvnd-glx"),
    SystemPackage("egl", "libegl1", "libglvnd-egl"),
    SystemPackage("(glib|gthread)-2.0", "libglib2.0-0", "glib2", "glib", "glib"),
    SystemPackage("sm", "libsm6", "libSM"),
    SystemPackage("xext", "libxext6", "libXext"),
    SystemPackage("xrender", "libxrender1", "libXrender"),
    SystemPackage("xcb", "libxcb1", "libxcb"),
    SystemPackage("z", "zlib1g", "zlib", "libzlib"),
    SystemPackage("numa", "libnuma1", "numactl-libs"),
    SystemPackage("crypt", "libcrypt1", "libxcrypt-compat", "libxcrypt1"),
    SystemPackage("aio", "libaio-dev", "libaio", "libaio"),
    SystemPackage("ibverbs", "libibverbs1", "libibverbs", "rdma-core"),
    SystemPackage("opencl", "ocl-icd-libopencl1", "ocl-icd", "ocl-icd"),
    SystemPackage("vulkan", "libvulkan1", "vulkan-loader"),
    SystemPackage("sndfile", "libsndfile1", "libsndfile", "libsndfile", "libsndfile"),
    SystemPackage("sox", "libsox-dev", "sox-devel", "sox", "sox"),
    SystemPackage("av(util|codec|format|device)", "ffmpeg", "ffmpeg-free", "ffmpeg", "ffmpeg"),
    SystemPackage(r"mkl_\w+", "", conda="mkl"),
)  # fmt: skip
# Files of releases that systems no longer have, and the conda package that does.
RETIRED = {
    r"lib(ssl|crypto)\.so\.1\.1": "openssl=1.1.1",
    r"libmkl_\w+\.so\.1": "mkl=2021",
    r"libmkl_\w+\.so\.2": "mkl=2024.0",
}


def component_of(name: LibraryName) -> Component | None:
    return next((each for each in COMPONENTS if re.fullmatch(each.stems, name.stem)), None)


def system_package_of(name: LibraryName) -> SystemPackage | None:
    return next((each for each in SYSTEM_PACKAGES if re.fullmatch(each.stems, name.stem)), None)


def is_of_cuda(name: str) -> bool:
    parsed = names.parse(name)
    return parsed.is_driver or component_of(parsed) is not None


def release_of(name: LibraryName) -> str | None:
    """The CUDA release that a library of this name belongs to, such as "8.0" or "12", if one."""
    component = component_of(name)
    if component is None or component.pin == _OWN or not name.version:
        return None
    version = name.version[:2]
    is_per_minor = name.stem == "cudart" and version <= _LAST_UNSPLIT_RELEASE
    if is_per_minor or (len(version) > 1 and (4, 0) <= version <= (10, 0)):
        return names.dotted(version)
    if _names_its_minor(name) and version < _FIRST_WHEELS:
        return names.dotted(version)
    if version[0] == 10 and 10 not in component.releases:
        return "10"
    majors = component.releases.get(version[0], ())
    return str(majors[0]) if len(majors) == 1 else None


def wheel_releases(name: LibraryName) -> Version:
    """The CUDA majors for which a wheel has this file, the likeliest first."""
    component, release = component_of(name), names.numbers(release_of(name) or "")
    if component is None or name.is_private or name.format == "mach-o":
        return ()
    if (name.format == "pe" and not component.on_windows) or release[1:] or release == (10,):
        return ()
    if name.version:
        return component.releases.get(name.version[0], ())
    return tuple(major for major in _ANY if any(major in x for x in component.releases.values()))


def requirement_for(name: LibraryName, major: int) -> str:
    """The wheel that has this file, as pip takes it. `major` is one of `wheel_releases`."""
    component = component_of(name)
    assert component
    suffix = f"-cu{major}" if "{}" in component.wheel or major < 13 else ""
    wheel = (component.wheel if "{}" in component.wheel else component.wheel + "{}").format(suffix)
    if _names_its_minor(name):
        return f"{wheel}=={names.dotted(name.version[:2])}.*"
    return wheel + (component.pin.format(name.version[0]) if name.version else "")


def folder_in_wheel(name: LibraryName, major: int) -> str:
    """Under site-packages."""
    component, libraries = component_of(name), "bin" if name.format == "pe" else "lib"
    assert component
    if major >= 13 and ("{}" not in component.wheel or component.title == "cuSPARSELt"):
        return f"nvidia/cu{major}/{libraries}" + "/x86_64" * (name.format == "pe")
    package = component.wheel.format("").replace("nvidia-", "nvidia/").replace("-", "_")
    return package if package.endswith("_libs") else f"{package}/{libraries}"


def _names_its_minor(name: LibraryName) -> bool:
    """Such a file is in one minor release only. NVRTC kept the name 11.2 until CUDA 12."""
    is_early_nvrtc = name.stem == "nvrtc" and name.version[:2] in ((11, 0), (11, 1))
    return len(name.version) > 1 and (name.stem in ("cupti", "nvrtc-builtins") or is_early_nvrtc)
