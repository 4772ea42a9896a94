"""CUDA's libraries and the packages that provide them. To know another library, add a row."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cudaward_doctor.installed import names
from cudaward_doctor.installed.names import LibraryName
from cudaward_doctor.installed.owners import distributions
from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.surroundings import Surroundings, prefix_of

WHEEL_RELEASES = (12, 13, 11)  # the CUDA majors that have wheels, the safest guess first
_IN_STEP = {major: (major,) for major in WHEEL_RELEASES}


@dataclass(frozen=True)
class Component:
    title: str
    stems: str  # a pattern
    wheel: str  # "{}" stands for "-cu12"; without it, CUDA 13's wheel has no suffix
    conda: str
    # The CUDA majors behind each major in a file name. None: it has its own releases.
    releases: Mapping[int, tuple[int, ...]] | None = field(default_factory=lambda: _IN_STEP)


COMPONENTS = (
    Component("cudart", "cudart", "nvidia-cuda-runtime", "cuda-cudart"),
    Component("cuBLAS", "cublas|cublaslt|nvblas", "nvidia-cublas", "libcublas"),
    Component("cuDNN", r"cudnn(_\w+)?", "nvidia-cudnn{}", "cudnn", None),
    Component("cuFFT", "cufftw?", "nvidia-cufft", "libcufft", {10: (11,), 11: (12,), 12: (13,)}),
    Component("NVRTC", "nvrtc(-builtins)?", "nvidia-cuda-nvrtc", "cuda-nvrtc"),
    Component("cuRAND", "curand", "nvidia-curand", "libcurand", {10: WHEEL_RELEASES}),
    Component(
        "cuSOLVER", "cusolver(mg)?", "nvidia-cusolver", "libcusolver", {11: (12, 11), 12: (13,)}
    ),
    Component("cuSPARSE", "cusparse", "nvidia-cusparse", "libcusparse", {11: (11,), 12: (12, 13)}),
    Component("nvJitLink", "nvjitlink", "nvidia-nvjitlink", "libnvjitlink"),
    Component("nvFatbin", "nvfatbin", "nvidia-nvfatbin", "libnvfatbin"),
    Component("CUPTI", "cupti", "nvidia-cuda-cupti", "cuda-cupti"),
    Component("NVTX", "nvtoolsext", "nvidia-nvtx", "cuda-nvtx", {1: (12, 11)}),
    Component("NPP", r"npp(c|s|i\w*)", "nvidia-npp", "libnpp"),
    Component("nvJPEG", "nvjpeg", "nvidia-nvjpeg", "libnvjpeg"),
    Component("cuFile", "cufile(_rdma)?", "nvidia-cufile", "libcufile", {0: (12, 13), 1: (13, 12)}),
    Component("NCCL", "nccl", "nvidia-nccl{}", "nccl", None),
    Component("cuSPARSELt", "cusparselt", "nvidia-cusparselt{}", "cusparselt", None),
    Component("NVSHMEM", "nvshmem_host", "nvidia-nvshmem{}", "libnvshmem3", None),
    Component("cuTENSOR", "cutensor(mg)?", "cutensor{}", "cutensor", None),
    Component("TensorRT", r"nvinfer(_\w+)?|nvonnxparser", "tensorrt{}-libs", "", None),
)

# What slim containers lack, by stem: Debian's package, then Fedora's.
_SYSTEM_PACKAGES = {
    "gomp": ("libgomp1", "libgomp"),
    "stdc++": ("libstdc++6", "libstdc++"),
    "gl": ("libgl1", "libglvnd-glx"),
    "egl": ("libegl1", "libglvnd-egl"),
    "glib-2.0": ("libglib2.0-0", "glib2"),
    "gthread-2.0": ("libglib2.0-0", "glib2"),
    "z": ("zlib1g", "zlib"),
    "numa": ("libnuma1", "numactl-libs"),
    "atomic": ("libatomic1", "libatomic"),
    "ibverbs": ("libibverbs1", "libibverbs"),
    "opencl": ("ocl-icd-libopencl1", "ocl-icd"),
}
_LAST_UNSPLIT_RELEASE = (10, 2)  # until then, a library's version was its toolkit's


def component_of(name: LibraryName) -> Component | None:
    return next((each for each in COMPONENTS if re.fullmatch(each.stems, name.stem)), None)


def is_of_cuda(name: str) -> bool:
    parsed = names.parse(name)
    return parsed.is_driver or component_of(parsed) is not None


def release_of(name: LibraryName) -> str | None:
    """The CUDA release that a library of this name belongs to, such as "8.0" or "12", if one."""
    component = component_of(name)
    if component is None or component.releases is None or not name.version:
        return None
    if len(name.version) > 1 and (4, 0) <= name.version[:2] <= (10, 0):
        return names.dotted(name.version[:2])
    if name.stem == "cudart" and name.version[:2] <= _LAST_UNSPLIT_RELEASE:
        return names.dotted(name.version[:2])
    if name.version[0] == 10 and component.releases is _IN_STEP:
        return "10"
    majors = component.releases.get(name.version[0], ())
    return str(majors[0]) if len(majors) == 1 else None


def source_of(library_name: str, surroundings: Surroundings) -> tuple[str | None, Path | None]:
    """A quoted command that installs the version that the name asks for.

    If it installs a wheel for Linux, also the folder in which the file lands.
    """
    name = names.parse(library_name)
    component = component_of(name)
    if name.format == "mach-o" or name.is_private:  # NVIDIA made only installers for the Mac
        return None, None
    if component is None:
        return _system_command(name, surroundings), None
    release = release_of(name)
    if release and names.numbers(release) <= _LAST_UNSPLIT_RELEASE:
        return shlex.join(["conda", "install", f"cudatoolkit={release}"]), None
    own_major = name.version[0] if name.version and component.releases is None else None
    if component.title == "cuDNN" and own_major and own_major < 8:
        return shlex.join(["conda", "install", f"cudnn={own_major}"]), None
    possible = (component.releases or {}).get(name.version[0]) if name.version else None
    if name.version and component.releases and not possible:
        return None, None
    in_use = majors_in_use(surroundings)
    major = max(possible or WHEEL_RELEASES, key=lambda each: in_use[each])
    has_conda_cuda = any(glob(p, "conda-meta/cuda-version-*") for p in surroundings.prefixes)
    if has_conda_cuda and component.conda and major >= 12:
        pin = component.conda + (f"={own_major}" if own_major else "")
        command = ["conda", "install", "-c", "conda-forge", pin, f"cuda-version={major}"]
        return shlex.join(command), None
    wheel = wheel_of(component, major)
    if own_major:
        wheel += f"=={own_major}.*"
    elif name.stem == "nvrtc-builtins" and len(name.version) > 1:
        wheel += f"=={names.dotted(name.version[:2])}.*"
    sites = [site for site in surroundings.sites if site.name.endswith("-packages")]
    site = max(sites, key=lambda site: prefix_of(site) is not None, default=None)
    folder = site / _folder_of(component, major) if site and name.format == "elf" else None
    return surroundings.pip("install", wheel), folder


def _folder_of(component: Component, major: int) -> str:
    if major >= 13 and "{}" not in component.wheel:
        return f"nvidia/cu{major}/lib"
    package = component.wheel.format("").replace("nvidia-", "nvidia/").replace("-", "_")
    return package if package.endswith("_libs") else f"{package}/lib"


def wheel_of(component: Component, major: int) -> str:
    if "{}" in component.wheel:
        return component.wheel.format(f"-cu{major}")
    return component.wheel + (f"-cu{major}" if major < 13 else "")


def majors_in_use(surroundings: Surroundings) -> Counter[int]:
    """How many installed packages name each CUDA major."""
    labels = [str(each) for site in surroundings.sites for each in distributions(site)]
    for prefix in surroundings.prefixes:
        labels += [record.name for record in glob(prefix, "conda-meta/cuda-version-*")]
    pattern = r"(?:[-+]cu|[-+]cuda|cuda-version-|nvidia-cuda-runtime )(1[1-9])"
    return Counter(int(major) for label in labels for major in re.findall(pattern, label))


def _system_command(name: LibraryName, surroundings: Surroundings) -> str | None:
    if name.stem not in _SYSTEM_PACKAGES or name.format != "elf":
        return None
    debian, fedora = _SYSTEM_PACKAGES[name.stem]
    if os.path.exists(surroundings.root / "etc/debian_version"):
        return f"sudo apt-get install {debian}"
    if os.path.exists(surroundings.root / "etc/redhat-release"):
        return f"sudo dnf install {fedora}"
    return None
