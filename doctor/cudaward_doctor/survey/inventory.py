"""Every CUDA library on disk: whose it is, whether the loader would take it, and its faults."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cudaward_doctor import loaders
from cudaward_doctor.binaries import read_binary
from cudaward_doctor.facts import Basis, Fact, Shadowed
from cudaward_doctor.host import Host
from cudaward_doctor.installed import copies, names
from cudaward_doctor.installed.copies import Copy
from cudaward_doctor.installed.owners import Package, owner_of
from cudaward_doctor.installed.places import OVERRIDE
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.sources import libraries

# Someone chose what is in these. A bad copy in a forgotten toolkit harms nobody.
_CHOSEN = (OVERRIDE, "NVIDIA's wheels", "CONDA_PREFIX", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Entry:
    """One file, with all the links to it."""

    copy: Copy  # under the name that programs ask for, if it is there under that name
    names: tuple[str, ...]
    owner: Package | None
    is_foreign: bool  # built for another processor or system
    rule: str | None  # by which the loader takes it, if it does
    rival: str | None  # the file that the loader takes instead, and why

    @property
    def is_usable(self) -> bool:
        return not (self.copy.fault or self.copy.is_stub or self.is_foreign)

    @property
    def is_chosen(self) -> bool:
        return self.copy.place in _CHOSEN or self.rule == "LD_LIBRARY_PATH"

    @property
    def standing(self) -> str:
        stub, foreign = "a stub" * self.copy.is_stub, "not for this machine" * self.is_foreign
        if self.rule:
            place = f"wins, by {self.rule}"
        elif self.copy.name.is_private:
            place = "private to its package"
        elif self.rival:
            place = f"loses to {self.rival}"
        else:
            place = "off the search path"
        return "; ".join(filter(None, [place, self.copy.detail, stub, foreign]))

    def to_dict(self) -> dict[str, Any]:
        owner = self.owner
        return {
            "name": self.copy.path.name,
            "path": str(self.copy.path),
            "real_path": str(self.copy.real),
            "names": list(self.names),
            "version": self.copy.version or None,
            "architectures": list(self.copy.architectures),
            "owner": owner and {"name": owner.name, "version": owner.version, "by": owner.manager},
            "found_through": self.copy.place,
            "stub": self.copy.is_stub,
            "fault": self.copy.detail or None,
            "wins": self.rule is not None,
            "why": self.standing,
        }


def lookup(name: str, disk: Surroundings, requester: Path | None = None) -> loaders.Node:
    """The file that the loader would take, the rule, and the files that it tries before."""
    return loaders.locate(name, env=disk.env, requester=requester or disk.python, root=disk.root)


def take(surroundings: Surroundings) -> list[Entry]:
    """In the order of the search."""
    links: dict[Path, list[Copy]] = defaultdict(list)
    for copy in copies.cuda_copies(surroundings):
        links[copy.real].append(copy)
    ours = read_binary(sys.executable)
    winner_of = cache(lambda name: lookup(name, surroundings))
    entries = []
    for group in links.values():
        copy = max(group, key=_is_asked_for)
        winner = winner_of(copy.path.name)
        wins = winner.path and surroundings.real(winner.path) == copy.real
        place = winner.path and f"{os.path.dirname(winner.path)} ({winner.rule})"
        is_ours = copy.format == ours.format and set(copy.architectures) & set(ours.architectures)
        entry = Entry(
            copy,
            names=tuple(dict.fromkeys(each.path.name for each in group)),
            owner=owner_of(copy.path, surroundings),
            is_foreign=copy.format is not None and not is_ours,
            rule=winner.rule if wins else None,
            rival=None if wins else place,
        )
        entries.append(entry)
    return entries


def facts(entries: list[Entry], host: Host) -> Iterator[Fact]:
    """Of the libraries that no probe loads, as well as those that one does."""
    sound = {name for entry in entries if entry.is_usable for name in entry.names}
    for entry in entries:
        copy = entry.copy
        is_met = entry.rule or (entry.is_chosen and not entry.rival)
        is_only_foreign = entry.is_foreign and copy.path.name not in sound
        is_bad = copy.fault in ("corrupt", "unreadable") or is_only_foreign
        # A bare name is the linker's, and may rightly be a script.
        if is_met and is_bad and copy.name.version:
            searched = [str(copy.path.parent)]
            yield libraries.missing(host, Basis.PREDICTED, copy.path.name, None, searched)
    # LD_LIBRARY_PATH beats a RUNPATH, and so can hand a library a stranger for a sibling.
    intruders = {e.copy.path.name for e in entries if e.rule == "LD_LIBRARY_PATH"}
    displaced = intruders & {e.copy.path.name for e in entries if e.rival}
    for entry in entries:
        if entry.is_usable and entry.is_chosen and displaced.intersection(entry.copy.needs):
            with suppress(OSError):
                predicted = loaders.predict(entry.copy.path, host)
                yield from (fact for fact in predicted if isinstance(fact, Shadowed))


def _is_asked_for(copy: Copy) -> tuple[bool, bool, int]:
    soname = names.parse(copy.soname or "").file
    return copy.path.name == soname, bool(copy.name.version), -len(copy.path.name)
