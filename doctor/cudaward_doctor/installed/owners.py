"""Which package put a file there: pip's records, conda's, then the system's."""

from __future__ import annotations

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.surroundings import Surroundings, site_of
from cudaward_proto.report import Fix

_METADATA = re.compile(r"(?P<name>[^-]+)-(?P<version>[^-]+?)(-py.*)?\.(dist|egg)-info")
_ASK_SECONDS = 10


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    manager: str  # "pip", "conda", "dpkg" or "rpm"
    reinstall: str  # a quoted command

    @property
    def reinstallation(self) -> Fix:
        return Fix(f"Reinstall {self.name}.", commands=[self.reinstall])

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.manager})"


@dataclass(frozen=True)
class Distribution:
    """A Python package's metadata folder."""

    name: str  # normalised: "nvidia-cublas-cu12"
    version: str
    folder: Path

    def recorded_size(self, path: Path) -> int | None:
        """The size of the file as this installed it, 0 if it does not say, None if it did not."""
        relative = os.path.relpath(path, self.folder.parent)
        record = read_text(self.folder / "RECORD")
        if relative in record:
            with suppress(csv.Error):
                for row in csv.reader(line for line in record.splitlines() if relative in line):
                    if row[0] == relative:
                        return int(row[-1]) if row[-1].isdecimal() else 0
        return None

    def files(self) -> list[Path]:
        lines = read_text(self.folder / "RECORD").splitlines()
        return [self.folder.parent / line.rsplit(",", 2)[0].strip('"') for line in lines]

    def package(self, surroundings: Surroundings) -> Package:
        pin = f"{self.name}=={self.version}"
        command = surroundings.pip("install", "--force-reinstall", "--no-deps", pin)
        return Package(self.name, self.version, "pip", command)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


def distributions(site: Path) -> list[Distribution]:
    matches = ((folder, _METADATA.fullmatch(folder.name)) for folder in glob(site, "*-info"))
    return [
        Distribution(normalised(match["name"]), match["version"], folder)
        for folder, match in matches
        if match
    ]


def claimants(path: Path, among: Iterable[Distribution]) -> list[Distribution]:
    """Those that installed the file. First is the one whose size it has: it was installed last."""
    sizes = {each: size for each in among if (size := each.recorded_size(path)) is not None}
    actual = os.path.getsize(path) if os.path.isfile(path) else None
    return sorted(sizes, key=lambda each: sizes[each] != actual)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def owner_of(path: str | Path, surroundings: Surroundings) -> Package | None:
    """The file need not exist any more. A link with no owner of its own has its target's."""
    path = surroundings.on_disk(path)
    spellings = dict.fromkeys([path, surroundings.real(path)])
    askers = (_pip_owners, _conda_owners, _dpkg_owners, _rpm_owners)
    owners = (owner for file in spellings for ask in askers for owner in ask(file, surroundings))
    return next(owners, None)


def read_text(path: Path) -> str:
    """Empty for what is not a readable, regular file."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()) if path.is_file() else ""
    return ""


def _pip_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    sites = dict.fromkeys(filter(None, [site_of(path.parent), *surroundings.sites]))
    # A wheel may also install into its environment's own lib and bin.
    above = [site for site in sites if path.is_relative_to(site.parent.parent.parent)]
    for each in claimants(path, (each for site in above for each in distributions(site))):
        if read_text(each.folder / "INSTALLER").strip() != "conda":
            yield each.package(surroundings)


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
            where = surroundings.as_seen(prefix)
            command = ["conda", "install", "-p", where, "--force-reinstall", f"{name}={version}"]
            yield Package(name, version, "conda", shlex.join(command))


def _dpkg_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    database, seen = surroundings.root / "var/lib/dpkg", surroundings.as_seen(path)
    if not seen.startswith(("/usr/", "/lib", "/opt/", "/bin/")):
        return
    # Where /lib is a link to /usr/lib, a package may list either.
    entries = [f"\n{spelling}\n" for spelling in (seen, f"/usr{seen}", seen.removeprefix("/usr"))]
    if not os.path.isdir(database / "info"):
        return
    for name, listing in _dpkg_lists(database / "info", os.path.getmtime(database / "info")):
        if any(entry in listing for entry in entries):
            stanza = rf"(?m)^Package: {re.escape(name)}\n(?:.+\n)*?Version: (.*)"
            version = re.search(stanza, read_text(database / "status"))
            command = shlex.join(["sudo", "apt-get", "install", "--reinstall", name])
            yield Package(name, version[1] if version else "", "dpkg", command)


@lru_cache(maxsize=1)
def _dpkg_lists(folder: Path, changed: float) -> list[tuple[str, str]]:
    """There are thousands, so they are read again only if the folder has `changed`."""
    return [(file.stem.partition(":")[0], f"\n{read_text(file)}") for file in folder.glob("*.list")]


def _rpm_owners(path: Path, surroundings: Surroundings) -> Iterator[Package]:
    rpm = shutil.which("rpm", path=os.defpath)
    if rpm is None or not surroundings.is_this_machine:
        return
    question = [rpm, "-qf", "--queryformat", r"%{NAME} %{VERSION}\n", str(path)]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        answer = subprocess.run(
            question, env={}, capture_output=True, text=True, timeout=_ASK_SECONDS, check=True
        )
        name, version = answer.stdout.split()[:2]
        yield Package(name, version, "rpm", shlex.join(["sudo", "dnf", "reinstall", name]))
