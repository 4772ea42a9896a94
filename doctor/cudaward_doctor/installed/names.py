"""What a library's file name says, in the spelling of Linux, macOS or Windows."""

import re
from dataclasses import dataclass
from functools import lru_cache

Version = tuple[int, ...]

_NUMBERS = r"\d{1,9}(?:\.\d{1,9})*"
_HASH = r"(?P<hash>(?:-[0-9a-f]{8,32})+)?"  # auditwheel and its kin rename what they bundle
_SPELLINGS = {
    "elf": re.compile(rf"(?:lib)?(?P<stem>.+?){_HASH}\.so(?:\.(?P<version>{_NUMBERS}))?"),
    "mach-o": re.compile(rf"(?:lib)?(?P<stem>.+?){_HASH}(?:\.(?P<version>{_NUMBERS}))?\.dylib"),
    "pe": re.compile(
        rf"(?:lib)?(?P<stem>.+?)(?:(?:64|32)?_(?P<version>{_NUMBERS})(?:_\d)?)?{_HASH}\.dll",
        re.IGNORECASE,
    ),
}
_WINDOWS_STEMS = {"nvcuda": "cuda", "nvml": "nvidia-ml"}
_OPTIONAL = re.compile(
    r"nvinfer.*|nvonnxparser|nvparsers|cupti|nvtoolsext|nvtx\w*|cutensor\w*|cusparselt|nccl-.*"
    r"|cufile.*|nvshmem\w*|nvidia-(?!ml|ptx).*|cudadebugger|nvperf\w*|gdrapi|mpi|ib\w+|tbb\w*|mlx5"
    r"|tpu|hdfs|amdhip.*|rocm.*|rocblas|hip.*|aio|memkind|ffmpeg.*|av\w+"
)
GLIBC = re.compile(r"(lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)|ld-linux[\w-]*|ld64)\.so\.\d+")


@dataclass(frozen=True)
class LibraryName:
    file: str  # with no folder
    stem: str  # in lower case: "cublaslt" for libcublasLt.so.12 and cublasLt64_12.dll
    version: Version = ()
    format: str | None = None  # None for a name that is no library's, such as "cudart"
    is_private: bool = False  # renamed by a wheel for its own use

    @property
    def is_driver(self) -> bool:
        """Whether it comes with the driver, and not with a toolkit."""
        return self.stem in ("cuda", "nvcuvid", "nvoptix") or self.stem.startswith("nvidia-")

    @property
    def is_optional(self) -> bool:
        """Whether frameworks try it as a matter of course, and lose only a feature without it."""
        return bool(_OPTIONAL.fullmatch(self.stem))

    def is_spelled(self, file: str) -> bool:
        return file.lower() == self.file.lower() if self.format == "pe" else file == self.file


@lru_cache(maxsize=1 << 14)  # each missing library has the same folders listed
def parse(name: str) -> LibraryName:
    file = re.split(r"[/\\]", name)[-1]
    for kind, spelling in _SPELLINGS.items():
        if match := spelling.fullmatch(file):
            stem, version = match["stem"].lower(), numbers(match["version"] or "")
            if kind == "pe":
                stem, version = _WINDOWS_STEMS.get(stem, stem), _unpacked(stem, version)
            return LibraryName(file, stem, version, kind, bool(match["hash"]))
    return LibraryName(file, file.lower().removeprefix("lib"))


def numbers(text: str) -> Version:
    return tuple(map(int, re.findall("[0-9]{1,9}", text)))


def dotted(version: Version) -> str:
    return ".".join(map(str, version))


def _unpacked(stem: str, version: Version) -> Version:
    """NVIDIA wrote 9.0 as cudart64_90 and 10.1 as cudart64_101, but 12 as cudart64_12."""
    is_packed = len(version) == 1 and version[0] >= 40 and stem.startswith(("cu", "nv", "npp"))
    return divmod(version[0], 10) if is_packed else version
