"""Finds CUDA toolkits by looking at file names. Nothing is loaded.

The places, in order: CUDAWARD_CUDA_HOME (and then no other), NVIDIA's wheels, conda, CUDA_HOME or
CUDA_PATH, LD_LIBRARY_PATH, DYLD_LIBRARY_PATH, /usr/local/cuda*, /Developer/NVIDIA and ld.so's
cache. The first with a cudart and a cuBLAS of CUDA 12 or 13 that the driver and the GPU can run
wins, unless its minor release is older than the GPU and another's is not. If none has, the newest
older release that they can run does, wherever it is.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from cudaward_doctor.installed import names
from cudaward_doctor.installed.names import Version
from cudaward_doctor.installed.places import OVERRIDE, Place, glob, toolkit_places
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.load_failures import LoadFailure, finding_of
from cudaward_doctor.releases import (
    RELEASES,
    Capability,
    Release,
    driver_file,
    file_name,
    first_release_for,
)

if TYPE_CHECKING:
    from cudaward_doctor.facts import Fact, SignName
    from cudaward_doctor.host import Host

__all__ = ["OVERRIDE", "Toolkit", "builtins_of", "choose", "driver_file", "host_of", "search"]

_ESSENTIAL = ("cudart", "cublas")
_FIRST_CUBLAS_OF_10_2 = (10, 2, 2)
# From CUDA 12 on. cuSOLVER links to its two, and cuFFT opens its two by name when it makes a plan.
_NEEDS = {"cusolver": ("nvJitLink", "cusparse"), "cufft": ("nvJitLink", "nvrtc")}


@dataclass(frozen=True)
class Toolkit:
    place: Place
    major: int
    minor: int | None = None  # before 11, each minor is a release of its own
    platform: str = sys.platform
    root: Path = Path("/")

    @property
    def release(self) -> Release:
        version = (self.major,) if self.minor is None else (self.major, self.minor)
        return next(release for release in RELEASES if release.version == version)

    @property
    def is_whole(self) -> bool:
        return all(map(self.find, _ESSENTIAL))

    def file_name(self, name: str) -> str:
        return file_name(name, self.release.in_name_of(name)[0], self.platform)

    def find(self, name: str) -> Path | None:
        versions, places = self.release.in_name_of(name), [self.place]
        is_apart = versions == ("10",) and name.startswith("cublas")
        if is_apart:  # the installers of 10.1 and 10.2 put cuBLAS among the system's
            places.append(Place("the system", (self.root,), ("usr/lib/*-linux-gnu", "usr/lib64")))
        found = (
            path
            for place in places
            for version in versions
            for spelling in (version, f"{version}.*")
            for path in place.files(file_name(name, spelling, self.platform))
        )
        return next((path for path in found if not is_apart or self._owns(path)), None)

    def files_to_load(self, name: str) -> list[Path]:
        """What the library needs of this toolkit and its companion, then the library.

        The loader might find another toolkit's companion, and NVRTC 13.0 finds none.
        """
        path = self.find(name)
        if path is None:
            around = Surroundings(os.environ, None, (), self.root)
            host = host_of(around, self.platform, self.release.version, self.release.oldest_gpu)
            raise LoadFailure(finding_of(_absence(host, self, name, [str(self)])))
        needs = filter(self.find, () if self.release.is_old else _NEEDS.get(name, ()))
        before = [file for need in needs for file in self.files_to_load(need)]
        if name == "cublas":
            before += glob(path.parent, self.file_name("cublasLt"))
        elif name == "nvrtc":
            before += builtins_of(path, self.platform)
        return [*before, path]

    @property
    def full_release(self) -> Version:
        """Such as 12.1, by the name of NVRTC's builtins, of cuBLAS's file or of its wheel."""
        cublas = self.find("cublas")
        labels = [path.name for path in self.place.files(f"libnvrtc-builtins.so.{self.major}.*")]
        labels.append(os.path.basename(os.path.realpath(cublas or "")))
        for wheels in self.place.roots:
            labels += [x.name.partition("-")[2] for x in glob(wheels.parent, "nvidia_cublas*-info")]
        shown = (names.numbers(label)[:2] for label in labels)
        return next((x for x in shown if len(x) == 2 and x[0] == self.major), self.release.version)

    def _owns(self, cublas: Path) -> bool:
        """Whether a cuBLAS 10 can serve. Only the file behind the link has the full version."""
        version = names.parse(os.path.realpath(cublas)).version
        return version[:2] != (10, 0) and (self.minor == 2 or version < _FIRST_CUBLAS_OF_10_2)

    def __str__(self) -> str:
        cublas = self.find("cublas")
        return f"{self.place.label} ({cublas.parent if cublas else self.place.roots[0]})"


def builtins_of(nvrtc: Path, platform: str = sys.platform) -> list[Path]:
    """From 11.2 on, NVRTC's name stays the same for a major, and that of its builtins does not."""
    own = names.parse(nvrtc.name).version[:2]
    version = names.dotted(own) if own < (11, 2) else f"{own[0]}.*"
    return glob(nvrtc.parent, file_name("nvrtc-builtins", version, platform))[-1:]


def choose(
    environment: Mapping[str, str],
    wheel_folders: Sequence[Path],
    *,
    driver_version: int,
    capability: Capability,
    root: Path = Path("/"),
    platform: str = sys.platform,
) -> Toolkit:
    """Raises LoadFailure, with every place that was passed over and why."""
    sites = tuple(str(folder.parent) for folder in wheel_folders)
    surroundings = Surroundings(environment, None, sites, root)
    found = search(surroundings, wheel_folders, driver_version, capability, platform)
    if isinstance(found, Toolkit):
        return found
    raise LoadFailure(finding_of(found))


def search(
    surroundings: Surroundings,
    wheel_folders: Sequence[Path],
    driver_version: int,
    capability: Capability,
    platform: str = sys.platform,
) -> Toolkit | Fact:
    runnable = [r for r in RELEASES if r.suits_driver(driver_version) and r.suits_gpu(capability)]
    limit = 1 if surroundings.env.get(OVERRIDE) else None

    def toolkit(place: Place, release: Release) -> Toolkit:
        major, *minor = release.version
        return Toolkit(place, major, minor[0] if minor else None, platform, surroundings.root)

    first = first_release_for((capability[0], 0))
    places, outdated = [], []
    for place in islice(toolkit_places(surroundings, wheel_folders), limit):
        recent = (toolkit(place, release) for release in runnable if not release.is_old)
        for chosen in (each for each in recent if each.is_whole):
            # One that is older than the GPU can only compile its PTX, slowly and not all of it.
            if first[:1] != (chosen.major,) or not (chosen.major,) < chosen.full_release < first:
                return chosen
            outdated.append(chosen)
        places.append(place)
    everywhere = {release: [toolkit(place, release) for place in places] for release in RELEASES}
    whole = [each for group in everywhere.values() for each in group if each.is_whole]
    if fitting := outdated or [each for each in whole if each.release in runnable]:
        return fitting[0]
    driver = driver_version // 1000, driver_version % 1000 // 10
    host = host_of(surroundings, platform, driver, capability)
    return _why_not(host, whole, [everywhere[release] for release in runnable], places, platform)


def host_of(around: Surroundings, platform: str, driver: Version = (), gpu: Version = ()) -> Host:
    from cudaward_doctor.host import Host

    host = Host.of(around, "macos" if platform == "darwin" else "linux")
    host.driver_cuda, host.capability = driver or host.driver_cuda, gpu
    return host


def _why_not(
    host: Host,
    whole: list[Toolkit],
    candidates: list[list[Toolkit]],
    places: list[Place],
    platform: str,
) -> Fact:
    """`whole` has the toolkits that cannot run, and `candidates` each release that could."""
    from cudaward_doctor.facts import Basis, BuiltFor
    from cudaward_doctor.sources import observed

    evidence = [_describe(place, platform) for place in places]
    if not candidates:
        oldest = next((x for x in reversed(RELEASES) if x.suits_gpu(host.capability)), RELEASES[-1])
        return BuiltFor(host, Basis.PREDICTED, cuda=oldest.version, evidence=evidence)
    wanted = candidates[0][0]
    # File names do not tell all old releases apart, so a toolkit that cannot run says more.
    sought = (each for each in candidates if not (whole and each[0].release.is_old))
    strays = () if host.env.get(OVERRIDE) else (_stray(host, tried) for tried in sought)
    if stray := next(filter(None, strays), None):
        return stray
    library = wanted.file_name("cublas")
    if whole:
        cuda = whole[0].release.version
        return BuiltFor(host, Basis.PREDICTED, library, cuda=cuda, evidence=evidence)
    pairs = (
        set.intersection(*(set(_versions(place, name, platform)) for name in _ESSENTIAL))
        for place in places
    )
    oldest, newest = RELEASES[-1], RELEASES[0]
    after_newest = (newest.version[0] + 1,)
    if unknown := [v for pair in pairs for v in pair if not oldest.version <= v < after_newest]:
        fields = {"cuda": names.dotted(max(unknown)), "needed": f"{oldest} to {newest}"}
        return observed(host, Basis.PREDICTED, "unknown-toolkit", library, *evidence, **fields)
    return _absence(host, wanted, "cublas", evidence)


def _absence(host: Host, toolkit: Toolkit, name: str, evidence: list[str]) -> Fact:
    from cudaward_doctor.facts import Basis, Observed

    file = toolkit.file_name(name)
    fields = {"cuda": str(toolkit.release)}
    fields["what"] = "cudart and cuBLAS" if name in _ESSENTIAL else file
    sign: SignName = "no-solver" if name in _NEEDS else "no-toolkit"
    return Observed(host, Basis.PREDICTED, file, sign=sign, fields=fields, evidence=evidence)


def _stray(host: Host, tried: list[Toolkit]) -> Fact | None:
    """What the doctor's wider search makes of a release, if all that it lacks is on disk."""
    from cudaward_doctor.facts import Basis
    from cudaward_doctor.sources import libraries

    searched = [str(folder) for toolkit in tried for folder in toolkit.place.existing()]
    lacking = (name for name in _ESSENTIAL if not any(each.find(name) for each in tried))
    facts = []
    for file in map(tried[0].file_name, lacking):
        facts.append(libraries.missing(host, Basis.PREDICTED, file, None, searched))
        if not libraries.is_on_disk(facts[-1]):
            return None
    return next(iter(facts), None)


def _versions(place: Place, name: str, platform: str) -> list[Version]:
    """Those in the file names, but for a fuller spelling of one that is there."""
    files = place.files(file_name(name, "*", platform))
    found = {names.parse(path.name).version for path in files} - {()}
    return sorted(one for one in found if not any(one[:end] in found for end in range(len(one))))


def _describe(place: Place, platform: str) -> str:
    if not place.roots:
        return f"{place.label}: none installed"
    contents = []
    for name in _ESSENTIAL:
        versions = ", ".join(map(names.dotted, _versions(place, name, platform)))
        contents.append(file_name(name, versions, platform) if versions else f"no lib{name}")
    return f"{place.label} ({', '.join(map(str, place.roots))}): {' and '.join(contents)}"
