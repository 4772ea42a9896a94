"""A search for a library that failed, and why each copy on disk did not serve."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from pathlib import Path

from cudaward_doctor import hardware
from cudaward_doctor.binaries import BadBinary, read_binary
from cudaward_doctor.installed import names
from cudaward_doctor.installed.copies import Copy, copies_of
from cudaward_doctor.installed.names import LibraryName
from cudaward_doctor.installed.surroundings import Surroundings


class Miss(IntEnum):
    """Why a copy did not serve. The first explains the most."""

    UNREADABLE = auto()
    ARCHITECTURE = auto()
    CORRUPT = auto()
    OFF_PATH = auto()
    MISNAMED = auto()
    VERSION = auto()
    IRRELEVANT = auto()


@dataclass(frozen=True)
class PassedOver:
    copy: Copy
    miss: Miss
    why: str
    was_searched: bool

    @property
    def rank(self) -> tuple[float, bool]:
        # A bad copy that the loader never saw matters less than a sound one.
        is_bystander = self.miss < Miss.OFF_PATH and not self.was_searched
        return (Miss.MISNAMED + 0.5 if is_bystander else self.miss, not self.was_searched)


class Search:
    """`copies` has one for each copy on disk, the nearest miss first."""

    def __init__(
        self, name: str, requester: str | None, searched: Sequence[str], around: Surroundings
    ) -> None:
        self.wanted = names.parse(name)
        self.file = self.wanted.file
        self.requester = requester
        near = (Path(requester),) if requester and os.sep in requester else ()
        self.around = replace(around, near=around.near + near)
        # ld.so opens a name with a slash as it is, whatever the variables say.
        self.fixed_path = name if "/" in name and self.wanted.format == "elf" else None
        tried = [*searched, *[name] * name.startswith("/")]
        folders = (os.path.dirname(p) if os.path.basename(p) == self.file else p for p in tried)
        self.searched = list(dict.fromkeys(around.on_disk(folder or ".") for folder in folders))
        self._really_searched = set(map(around.real, self.searched))
        self._architectures = self._architectures_needed()
        beside = [around.on_disk(p).parent for p in around.near if p.name == self.file]
        copies = copies_of(name, self.around, also=[*self.searched, *beside])
        self.copies = sorted(map(self._judge, copies), key=lambda each: each.rank)

    def was_tried(self, file: Path) -> bool:
        return self.around.real(file.parent) in self._really_searched

    def _architectures_needed(self) -> set[str]:
        """Empty where that is not known."""
        ours = sys.executable if self.around.is_this_machine else None
        for path in filter(None, [self.requester, self.around.python, ours]):
            with suppress(OSError, BadBinary):
                binary = read_binary(self.around.real(path))
                if binary.format == self.wanted.format:
                    return set(binary.architectures)
        return set()

    def _judge(self, copy: Copy) -> PassedOver:
        was_searched = self.was_tried(copy.path)
        return PassedOver(copy, *self._miss(copy, was_searched), was_searched)

    def _miss(self, copy: Copy, was_searched: bool) -> tuple[Miss, str]:
        is_exact = self.wanted.is_spelled(copy.path.name)

        def if_exact(miss: Miss, why: str) -> tuple[Miss, str]:
            return (miss if is_exact else Miss.IRRELEVANT), why

        if copy.fault:
            misses = {"unreadable": Miss.UNREADABLE, "corrupt": Miss.CORRUPT}
            return if_exact(misses.get(copy.fault, Miss.IRRELEVANT), copy.detail)
        if copy.is_stub:
            return Miss.IRRELEVANT, "it is a stub, good only for linking"
        if self.wanted.format and copy.format != self.wanted.format:
            return if_exact(Miss.ARCHITECTURE, f"it is built for another system ({copy.format})")
        if self._architectures and self._architectures.isdisjoint(copy.architectures):
            have, need = " and ".join(copy.architectures), " or ".join(sorted(self._architectures))
            return if_exact(Miss.ARCHITECTURE, f"it is built for {have}, not {need}")
        is_compat = self.wanted.is_driver and "compat" in copy.real.parts[-3:]
        if is_compat and hardware.kernel_module(self.around.root) is None:
            return Miss.IRRELEVANT, "it is a forward-compatibility library, and needs a driver"
        if not is_exact and (copy.name.is_private or self.wanted.is_private):
            why = "a wheel's renamed copy and any other cannot stand for each other"
            return Miss.IRRELEVANT, why
        # A wrapper is often named after what it wraps.
        if not is_exact and self.file in map(os.path.basename, copy.needs):
            return Miss.IRRELEVANT, f"it needs {self.file} itself"
        if not _is_compatible(self.wanted, copy, is_exact):
            return Miss.VERSION, f"it is version {copy.version}"
        if not is_exact:
            return Miss.MISNAMED, f"it is not called {self.file}"
        return Miss.OFF_PATH, "it is there now" if was_searched else "its folder is not searched"


def _is_compatible(wanted: LibraryName, copy: Copy, is_exact: bool) -> bool:
    """A driver's file carries the driver's release, and every release has the one interface."""
    have = copy.identity.version
    if is_exact or not wanted.version or not have or wanted.is_driver:
        return True
    return have[: len(wanted.version)] == wanted.version or (
        copy.name.version[: len(wanted.version)] == wanted.version
        and have == wanted.version[: len(have)]
    )
