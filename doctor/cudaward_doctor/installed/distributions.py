"""Installed Python packages: the files that each recorded, and what each requires."""

from __future__ import annotations

import base64
import csv
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.surroundings import Surroundings, read_text, site_of

if TYPE_CHECKING:
    from packaging.requirements import Requirement

# What an import can need. Images are often slimmed of tests, headers and bytecode.
_CODE = re.compile(r"(?!\.\./|.*\b(tests?|examples?)/).*\.(py|pyd|dll|dylib|so[.\d]*)")


@dataclass(frozen=True)
class Distribution:
    """A package's metadata folder. Its name and version are the folder's, which is quick."""

    name: str  # normalised: "nvidia-cublas-cu12"
    version: str
    folder: Path

    @property
    def site(self) -> Path:
        return self.folder.parent

    @property
    def installer(self) -> str:
        return read_text(self.folder / "INSTALLER").strip()

    @cached_property
    def _record(self) -> str:
        # `importlib.metadata` leaves the files that are gone out of its list, from Python 3.12.
        return read_text(self.folder / "RECORD")

    def _rows(self, holding: str = "") -> Iterator[list[str]]:
        """Each has a path, a hash and a size, of which the last two may be empty."""
        lines = self._record.splitlines() if holding in self._record else ()
        rows = csv.reader(line for line in lines if holding in line)
        with suppress(csv.Error):
            yield from (row for row in rows if len(row) == 3)

    def _row(self, path: Path) -> list[str] | None:
        relative = os.path.relpath(path, self.site)
        return next((row for row in self._rows(relative) if row[0] == relative), None)

    def claims(self, path: Path) -> bool:
        return self._row(path) is not None

    def has_module(self, module: str) -> bool:
        start = module.replace(".", "/")
        return any(row[0].startswith((f"{start}/", f"{start}.")) for row in self._rows(start))

    @cached_property
    def code(self) -> list[str]:
        """Its modules and libraries, under `site`. An empty file is none."""
        return [path for path, _, size in self._rows() if size != "0" and _CODE.fullmatch(path)]

    def is_intact(self, path: Path, *, by_hash: bool = False) -> bool:
        """Whether the file is still the one that this installed."""
        _, digest, size = self._row(path) or ("", "", "")
        with suppress(OSError):
            if size not in ("", str(os.path.getsize(path))):
                return False
            return not (by_hash and digest.startswith("sha256=")) or digest[7:] == _sha256(path)
        return False

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Those that hold for its interpreter, with no extra."""
        # These take longer to import than many a healthy run takes to examine.
        from importlib.metadata import PathDistribution

        from packaging.requirements import Requirement

        python = re.search(r"python(\d\.\d+)", str(self.site))
        markers = {"extra": "", **({"python_version": python[1]} if python else {})}
        found = []
        with suppress(OSError, ValueError, TypeError):  # its metadata may be damaged too
            for line in PathDistribution(self.folder).requires or ():
                with suppress(ValueError):
                    requirement = Requirement(line)
                    if not requirement.marker or requirement.marker.evaluate(markers):
                        requirement.name = _normalised(requirement.name)
                        found.append(requirement)
        return found

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def _normalised(name: str) -> str:
    from packaging.utils import canonicalize_name

    return canonicalize_name(name)


def distributions(site: Path) -> list[Distribution]:
    """Of two with one name, as an interrupted upgrade leaves, the newer."""
    # pip renames what it is about to delete, as in ~orch-2.4.0.dist-info, and may leave it there.
    found, folders = {}, glob(site, "[!~]*-*.*-info")
    for folder in sorted(folders, key=lambda each: each.lstat().st_mtime_ns):
        name, version, *_ = (*folder.stem.split("-"), "")
        found[_normalised(name)] = Distribution(_normalised(name), version, folder)
    return sorted(found.values(), key=str)


def importable(surroundings: Surroundings) -> dict[str, Distribution]:
    """By name, the one that comes first on the interpreter's path."""
    sites = reversed(surroundings.sites)
    return {each.name: each for site in sites for each in distributions(site)}


def claimants(path: Path, surroundings: Surroundings) -> list[Distribution]:
    """Those that installed the file. First is the one whose file it is now."""
    sites = dict.fromkeys(filter(None, [site_of(path.parent), *surroundings.sites]))
    # A wheel may also install into its environment's own lib and bin.
    above = (site for site in sites if path.is_relative_to(site.parent.parent.parent))
    found = [each for site in above for each in distributions(site) if each.claims(path)]
    is_contested = sum(each.is_intact(path) for each in found) > 1
    return sorted(found, key=lambda each: not each.is_intact(path, by_hash=is_contested))


def _sha256(path: Path) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
