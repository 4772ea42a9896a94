"""The CUDA releases that a worker can use: what each runs on, its files and its packages."""

import shlex
import sys
from typing import NamedTuple

from cudaward_proto.report import Fix

Capability = tuple[int, int]

DRIVER = "libcuda.so.1"  # the bare libcuda.so may be a toolkit's stub
MAC_DRIVER = "/usr/local/cuda/lib/libcuda.dylib"

_OLDEST_ON_CONDA_FORGE = (9, 2)
WHEELS = {
    11: (
        "nvidia-cuda-runtime-cu11==11.8.*",
        "nvidia-cublas-cu11==11.11.*",
        "nvidia-cuda-nvrtc-cu11==11.8.*",
    ),
    12: (
        "nvidia-cuda-runtime-cu12==12.9.*",
        "nvidia-cublas-cu12==12.9.*",
        "nvidia-cuda-nvrtc-cu12==12.9.*",
    ),
    13: ("nvidia-cuda-runtime==13.0.*", "nvidia-cublas==13.0.*", "nvidia-cuda-nvrtc==13.0.*"),
}


class Release(NamedTuple):
    # From 11 on a major is one release: any driver of that major runs all of its minors.
    version: tuple[int, ...]
    oldest_gpu: Capability
    newest_gpu_major: int | None  # beyond this its cuBLAS has no machine code

    def __str__(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def is_old(self) -> bool:
        return self.version < (12,)

    def suits_driver(self, driver_version: int) -> bool:
        return self.version <= (driver_version // 1000, driver_version % 1000 // 10)

    def suits_gpu(self, capability: Capability) -> bool:
        newest = self.newest_gpu_major or capability[0]
        return capability >= self.oldest_gpu and capability[0] <= newest

    def in_name_of(self, library: str) -> tuple[str, ...]:
        """The versions that the library's file name may have, the likeliest first."""
        if self.version == (11,) and library in ("cudart", "nvrtc"):
            return ("11.0",) if library == "cudart" else ("11.2", "11.1", "11.0")
        if self.version in ((10, 1), (10, 2)) and library.startswith("cublas"):
            return ("10",)
        return (str(self),)


RELEASES = (  # newest first
    Release((13,), (7, 5), None),
    Release((12,), (5, 0), None),
    Release((11,), (3, 5), 9),
    *(Release(version, (3, 0), 7) for version in ((10, 2), (10, 1), (10, 0))),
    *(Release(version, (3, 0), 7) for version in ((9, 2), (9, 1), (9, 0))),
    Release((8, 0), (2, 0), 6),
    Release((7, 5), (2, 0), 5),
)


def file_name(library: str, version: str, platform: str) -> str:
    is_mac = platform == "darwin"
    return f"lib{library}.{version}.dylib" if is_mac else f"lib{library}.so.{version}"


def driver_file(platform: str = sys.platform) -> str:
    return MAC_DRIVER if platform == "darwin" else DRIVER


def install_fix(release: tuple[int, ...], *, again: bool = False, platform: str = "linux") -> Fix:
    major, number = release[0], ".".join(map(str, release))
    if platform == "darwin" or release < _OLDEST_ON_CONDA_FORGE:
        return Fix(f"Install CUDA {number} from NVIDIA's CUDA Toolkit Archive.")
    if major not in WHEELS:
        return Fix(
            f"Install CUDA {number} in a conda environment, or from NVIDIA's CUDA Toolkit Archive.",
            commands=[f"conda install -c conda-forge cudatoolkit={number}"],
        )
    command = ["python", "-m", "pip", "install", *["--force-reinstall"] * again, *WHEELS[major]]
    text = f"Install NVIDIA's CUDA {major} wheels{' again' * again} in your program's environment."
    return Fix(text, commands=[shlex.join(command)])
