"""The CUDA releases that a worker can use: what each runs on, its files and its packages."""

import sys
from typing import NamedTuple

Capability = tuple[int, int]

DRIVER = "libcuda.so.1"  # the bare libcuda.so may be a toolkit's stub
MAC_DRIVER = "/usr/local/cuda/lib/libcuda.dylib"

OLDEST_DRIVERS = {13: 580, 12: 525, 11: 450, 10: 410, 9: 384}
_FIRST_RELEASES = (
    *(((12, 1), (12, 9)), ((12, 0), (12, 8)), ((11, 0), (13, 0)), ((10, 3), (12, 9))),
    *(((10, 0), (12, 8)), ((8, 9), (11, 8)), ((8, 6), (11, 1)), ((8, 0), (11, 0))),
    *(((7, 5), (10, 0)), ((7, 0), (9, 0)), ((6, 0), (8, 0))),
)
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
# cuSOLVER and cuFFT, with what they need.
SOLVER_WHEELS = {
    11: ("nvidia-cusolver-cu11==11.4.*", "nvidia-cufft-cu11==10.9.*"),
    12: (
        *("nvidia-cusolver-cu12==11.7.5.*", "nvidia-cufft-cu12==11.4.*"),
        *("nvidia-cusparse-cu12==12.5.10.*", "nvidia-nvjitlink-cu12==12.9.*"),
    ),
    13: (
        *("nvidia-cusolver>=12.0,<12.0.5", "nvidia-cufft==12.0.*"),
        *("nvidia-cusparse==12.6.*", "nvidia-nvjitlink==13.0.*"),
    ),
}
# From 10.1 on, these have versions of their own, by CUDA's major. The likeliest is first.
_OWN_VERSIONS: dict[str, dict[int, tuple[str, ...]]] = {
    "cufft": {10: ("10",), 11: ("10",), 12: ("11",), 13: ("12",)},
    "cusolver": {10: ("10",), 11: ("11", "10"), 12: ("11",), 13: ("12",)},
    "cusparse": {10: ("10",), 11: ("11",), 12: ("12",), 13: ("12",)},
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

    def suits_gpu(self, capability: tuple[int, ...]) -> bool:
        newest = self.newest_gpu_major or capability[0]
        return capability >= self.oldest_gpu and capability[0] <= newest

    def in_name_of(self, library: str) -> tuple[str, ...]:
        """The versions that the library's file name may have, the likeliest first."""
        if self.version == (11,) and library in ("cudart", "nvrtc"):
            return ("11.0",) if library == "cudart" else ("11.2", "11.1", "11.0")
        if self.version in ((10, 1), (10, 2)) and library.startswith("cublas"):
            return ("10",)
        if self.version >= (10, 1) and library in _OWN_VERSIONS:
            return _OWN_VERSIONS[library][self.version[0]]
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


def first_release_for(capability: tuple[int, ...]) -> tuple[int, ...]:
    """The oldest CUDA that compiles for this GPU. Empty for one that all releases know."""
    return next((cuda for gpu, cuda in _FIRST_RELEASES if gpu <= capability), ())


def oldest_gpu_of(major: int) -> Capability:
    return next((each.oldest_gpu for each in RELEASES if each.version[0] <= major), (0, 0))


def cuda_of_driver(driver: int) -> tuple[int, ...]:
    """The newest CUDA major that a driver such as 550 runs."""
    return next(((major,) for major, oldest in OLDEST_DRIVERS.items() if driver >= oldest), ())
