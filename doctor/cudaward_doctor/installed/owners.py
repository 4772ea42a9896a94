"""Which package put a file there: pip's records, conda's, then the system's."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cudaward_doctor.installed import commands
from cudaward_doctor.installed.distributions import claimants
from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.surroundings import Surroundings, read_text

_ASK_SECONDS = 10


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    manager: str  # "pip", "conda", "dpkg" or "rpm"
    prefix: str = ""  # its conda environment

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.manager})"


def owner_of(path: str | Path, surroundings: Surroundings) -> Package | None:
    """The file need not exist any more. A link with no owner of its own has its target's."""
    path = surroundings.on_disk(path)
    spellings = dict.fromkeys([path, surroundings.real(path)])
    askers = (_pip_owners, _conda_owners, _dpkg_owners, _rpm_owners)
    owners = (owner for file in spellings for ask in askers for owner in ask(file, surroundings))
    return next(owners, None)


def _pip_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    for each in claimants(path, surroundings):
        if each.installer != "conda":
            yield Package(each.name, each.version, "pip")


def _conda_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    prefix = next((each for each in path.parents if os.path.isdir(each / "conda-meta")), None)
    if prefix is None:
        return
    entry = json.dumps(str(path.relative_to(prefix)))
    # The records are large; NVIDIA's are the likeliest.
    records = glob(prefix, "conda-meta/*-*-*.json")
    for record in sorted(records, key=lambda record: not re.search("cu|nv|nccl", record.name)):
        if entry in read_text(record):
            name, version, _ = record.stem.rsplit("-", 2)
            yield Package(name, version, "conda", surroundings.as_seen(prefix))


def _dpkg_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    database, seen = surroundings.root / "var/lib/dpkg", surroundings.as_seen(path)
    lists = database / "info"
    if not (seen.startswith(("/usr/", "/lib", "/opt/", "/bin/")) and os.path.isdir(lists)):
        return
    # Where /lib is a link to /usr/lib, a package may list either.
    entries = [f"\n{spelling}\n" for spelling in (seen, f"/usr{seen}", seen.removeprefix("/usr"))]
    for name, listing in _dpkg_lists(lists, os.path.getmtime(lists)):
        if any(entry in listing for entry in entries):
            stanza = rf"(?m)^Package: {re.escape(name)}\n(?:.+\n)*?Version: (.*)"
            version = re.search(stanza, read_text(database / "status"))
            yield Package(name, version[1] if version else "", "dpkg")


@lru_cache(maxsize=1)
def _dpkg_lists(folder: Path, changed: float) -> list[tuple[str, str]]:
    """There are thousands, so they are read again only if the folder has `changed`."""
    return [(file.stem.partition(":")[0], f"\n{read_text(file)}") for file in folder.glob("*.list")]


def _rpm_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    if surroundings.is_this_machine and (rpm := shutil.which("rpm", path=os.defpath)):
        question = [rpm, "-qf", "--queryformat", r"%{NAME} %{VERSION}\n", str(path)]
        status, answer = commands.run(question, {}, _ASK_SECONDS, with_stderr=False)
        if status == 0 and (owner := re.match(r"(\S+) (\S+)", answer)):
            yield Package(owner[1], owner[2], "rpm")
