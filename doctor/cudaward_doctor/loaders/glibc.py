"""What a machine's ld.so was built with, and what its cache holds. Both are read, never run."""

import os
import re
import struct
from contextlib import suppress
from functools import cached_property

from cudaward_doctor.loaders.machine import Machine

# By architecture: ld.so, Debian's name for its folders, and the flags of its entries in the cache.
_PORTS = {
    "x86_64": ("/lib64/ld-linux-x86-64.so.2", "x86_64-linux-gnu", 0x303),
    "aarch64": ("/lib/ld-linux-aarch64.so.1", "aarch64-linux-gnu", 0xA03),
    "ppc64le": ("/lib64/ld64.so.2", "powerpc64le-linux-gnu", 0x503),
    "i386": ("/lib/ld-linux.so.2", "i386-linux-gnu", 0x003),
    "arm": ("/lib/ld-linux-armhf.so.3", "arm-linux-gnueabihf", 0x903),
}
_X86_LEVELS = {
    2: {"cx16", "popcnt", "sse4_1", "sse4_2", "ssse3"},
    3: {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"},
    4: {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"},
}
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER, _CACHE_ENTRY = struct.Struct("<20xI24x"), struct.Struct("<iII12x")


def architectures_of(machine: Machine) -> list[str]:
    """Those that the machine has an ld.so for, its own first."""
    return [name for name, (ld_so, _, _) in _PORTS.items() if machine.exists(ld_so)]


class Glibc:
    def __init__(self, machine: Machine, architecture: str, interpreter: str | None) -> None:
        self._machine, self._architecture = machine, architecture
        usual, multiarch, self._cache_flags = _PORTS.get(architecture, ("", architecture, 0))
        image = machine.contents(interpreter or usual)
        release = re.search(rb"release version (\d{1,3})\.(\d{1,3})", image)
        self.version = tuple(map(int, release.groups())) if release else None
        # ld.so holds its default folders as a run of strings that each end with a slash.
        built_in = re.search(rb"\0((?:(?:/[\w.+-]+){0,8}/lib[\w/-]{0,40}/\0)+)", image)
        guessed = [f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64"]
        self.folders = (
            os.fsdecode(built_in[1]).split("/\0")[:-1]
            if built_in
            else [*guessed, "/lib", "/usr/lib"]
        )
        self.lib = self.folders[0].removeprefix("/usr").lstrip("/")  # the value of $LIB

    @cached_property
    def x86_level(self) -> int | None:
        """Of this processor, which a root is taken to run on too."""
        if self._architecture == "x86_64":
            with suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
                flags = next(set(line.split()) for line in lines if line.startswith("flags"))
                return next((n - 1 for n, needs in _X86_LEVELS.items() if not needs <= flags), 4)
        return None

    @cached_property
    def subfolders(self) -> list[str]:
        """Tried in each folder before the folder itself."""
        version = self.version or (2, 37)
        levels = range(self.x86_level or 1, 1, -1) if version >= (2, 33) else ()
        legacy = [f"tls/{self._architecture}", "tls", self._architecture]
        return [f"glibc-hwcaps/x86-64-v{level}" for level in levels] + legacy * (version < (2, 37))

    def cached(self, name: str) -> str | None:
        """ld.so takes one entry, the best for this processor, even if its file is gone."""
        paths = self._cache.get(name, [])
        tuned = (path for sub in self.subfolders for path in paths if f"/{sub}/" in path)
        return next(tuned, None) or next((p for p in paths if "/glibc-hwcaps/" not in p), None)

    @cached_property
    def _cache(self) -> dict[str, list[str]]:
        data = self._machine.contents("/etc/ld.so.cache")
        data = data[max(data.find(_CACHE_MAGIC), 0) :]  # before 2.32, an older format comes first
        if not data.startswith(_CACHE_MAGIC) or len(data) < _CACHE_HEADER.size:
            return {}
        (count,) = _CACHE_HEADER.unpack_from(data)
        table = data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]
        if len(table) < count * _CACHE_ENTRY.size:
            return {}

        def string(at: int) -> str:
            return os.fsdecode(data[at : max(at, data.find(0, at, at + 4096))])

        paths: dict[str, list[str]] = {}
        for flags, name, path in _CACHE_ENTRY.iter_unpack(table):
            if self._cache_flags in (flags, 0):
                paths.setdefault(string(name), []).append(string(path))
        return paths
