"""Finds CUDA toolkits by looking at file names. Nothing is loaded.

The places, in order: CUDAWARD_CUDA_HOME (and then no other), NVIDIA's wheels, conda, CUDA_HOME or
CUDA_PATH, LD_LIBRARY_PATH, DYLD_LIBRARY_PATH, /usr/local/cuda*, /Developer/NVIDIA and ld.so's
cache. The first with a cudart and a cuBLAS of CUDA 12 or 13 that the driver and the GPU can run
wins. If none has, the newest older release that they can run does, wherever it is.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from cudaward_doctor.installed import names
from cudaward_doctor.installed.places import OVERRIDE, Place, glob, system_place, toolkit_places
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.load_failures import LoadFailure
from cudaward_doctor.releases import (
    RELEASES,
    Capability,
    Release,
    driver_file,
    file_name,
    install_fix,
)
from cudaward_proto.report import Finding, Fix

__all__ = ["OVERRIDE", "Toolkit", "choose", "driver_file"]

_ESSENTIAL = ("cudart", "cublas")
_FIRST_CUBLAS_OF_10_2 = (10, 2, 2)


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

    def file_name(self, name: str) -> str:
        return file_name(name, self.release.in_name_of(name)[0], self.platform)

    def find(self, name: str) -> Path | None:
        versions, places = self.release.in_name_of(name), [self.place]
        if versions == ("10",):  # the installers of 10.1 and 10.2 put cuBLAS among the system's
            places.append(system_place(self.root))
        found = (
            path
            for place in places
            for version in versions
            for spelling in (version, f"{version}.*")
            for path in place.files(file_name(name, spelling, self.platform))
        )
        return next((path for path in found if versions != ("10",) or self._owns(path)), None)

    def files_to_load(self, name: str) -> list[Path]:
        """The library's companion, then the library.

        The loader might find another toolkit's companion, and NVRTC 13.0 finds none.
        """
        path = self.find(name)
        if path is None:
            file = self.file_name(name)
            summary = f"{file} is not in the CUDA toolkit in use."
            fix = install_fix(self.release.version, platform=self.platform)
            raise LoadFailure(Finding("library-missing", file, summary, [str(self)], fix))
        return [*self._companions(name, path)[-1:], path]

    def _companions(self, name: str, path: Path) -> list[Path]:
        if name == "cublas":
            version = self.release.in_name_of(name)[0]
            return glob(path.parent, file_name("cublasLt", version, self.platform))
        if name != "nvrtc":
            return []
        own = names.parse(path.name).version[:2]
        # From 11.2 on, NVRTC's name stays the same for a major, and that of its builtins does not.
        version = names.dotted(own) if own < (11, 2) else f"{self.major}.*"
        return glob(path.parent, file_name("nvrtc-builtins", version, self.platform))

    def _owns(self, cublas: Path) -> bool:
        """Whether a cuBLAS 10 can serve. Only the file behind the link has the full version."""
        version = names.parse(os.path.realpath(cublas)).version
        return version[:2] != (10, 0) and (self.minor == 2 or version < _FIRST_CUBLAS_OF_10_2)

    def __str__(self) -> str:
        cublas = self.find("cublas")
        return f"{self.place.label} ({cublas.parent if cublas else self.place.roots[0]})"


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
    runnable = [r for r in RELEASES if r.suits_driver(driver_version) and r.suits_gpu(capability)]
    if not runnable:
        raise LoadFailure(_nothing_can_run(driver_version, capability, platform))
    sites = tuple(str(folder.parent) for folder in wheel_folders)
    surroundings = Surroundings(environment, None, sites, root)
    is_pinned = bool(environment.get(OVERRIDE))

    def toolkit(place: Place, release: Release) -> Toolkit:
        major, *minor = release.version
        return Toolkit(place, major, minor[0] if minor else None, platform, root)

    def is_whole(place: Place, release: Release) -> bool:
        return all(map(toolkit(place, release).find, _ESSENTIAL))

    places = []
    for place in islice(toolkit_places(surroundings, wheel_folders), 1 if is_pinned else None):
        for release in runnable:
            if not release.is_old and is_whole(place, release):
                return toolkit(place, release)
        places.append(place)
    whole = [toolkit(place, r) for r in RELEASES for place in places if is_whole(place, r)]
    if chosen := next((each for each in whole if each.release in runnable), None):
        return chosen

    wanted = toolkit(places[0], runnable[0])
    cause, summary = _why_not(whole, wanted, places, driver_version, capability)
    library = driver_file(platform) if cause == "driver-too-old" else wanted.file_name("cublas")
    evidence = [_describe(place, platform) for place in places]
    fix = install_fix(wanted.release.version, platform=platform)
    finding = Finding(cause, library, summary, evidence, fix)
    if is_pinned:
        text = f"Point {OVERRIDE} at a CUDA {runnable[0]} toolkit, or unset it to search elsewhere."
        raise LoadFailure(replace(finding, fix=Fix(text, env={OVERRIDE: None})))
    # File names do not tell all old releases apart, so a toolkit that cannot run says more.
    sought = (release for release in runnable if not (whole and release.is_old))
    strays = (_stray([toolkit(place, r) for place in places], surroundings) for r in sought)
    raise LoadFailure(next(filter(None, strays), finding))


def _stray(tried: list[Toolkit], surroundings: Surroundings) -> Finding | None:
    """What the doctor's wider search makes of a release, if all that it lacks is on disk."""
    from cudaward_doctor.installed import explain_missing

    searched = [str(folder) for toolkit in tried for folder in toolkit.place.existing()]
    findings = []
    for name in _ESSENTIAL:
        if not any(toolkit.find(name) for toolkit in tried):
            file = tried[0].file_name(name)
            findings.append(
                explain_missing(file, requester=None, searched=searched, surroundings=surroundings)
            )
            if findings[-1].cause in ("library-missing", "version-mismatch"):
                return None
    return next(iter(findings), None)


def _versions(place: Place, name: str, platform: str) -> list[names.Version]:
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


def _nothing_can_run(driver_version: int, capability: Capability, platform: str) -> Finding:
    oldest = next((each for each in reversed(RELEASES) if each.suits_gpu(capability)), None)
    if oldest is None:
        summary = f"CUDA {RELEASES[-1]} and later do not support {_gpu(capability)}."
        fix = Fix("Use a newer GPU, or the CPU.", env={"CUDAWARD_DEVICE": "cpu"})
        return Finding("gpu-unsupported", None, summary, [], fix)
    summary = f"{_driver_runs(driver_version)}, and on this GPU cudaward needs {oldest} or later."
    fix = Fix("Install the newest driver that NVIDIA has for this GPU.")
    return Finding("driver-too-old", driver_file(platform), summary, [], fix)


def _why_not(
    whole: list[Toolkit],
    wanted: Toolkit,
    places: list[Place],
    driver_version: int,
    capability: Capability,
) -> tuple[str, str]:
    """The cause and the summary. `whole` has the toolkits that cannot run, the newest first."""
    if whole:
        found = whole[0].release
        if not found.suits_driver(driver_version):
            runs = _driver_runs(driver_version)
            return "driver-too-old", f"{runs}, and the toolkit found is CUDA {found}."
        verb = "has dropped" if capability < found.oldest_gpu else "is too old for"
        return "gpu-unsupported", f"CUDA {found} {verb} {_gpu(capability)}."
    pairs = (
        set.intersection(*(set(_versions(place, name, wanted.platform)) for name in _ESSENTIAL))
        for place in places
    )
    oldest, newest = RELEASES[-1], RELEASES[0]
    unknown = [v for pair in pairs for v in pair if v < oldest.version or v[:1] > newest.version]
    if unknown:
        version = names.dotted(max(unknown))
        needed = f"cudaward needs {oldest} to {newest}"
        return "version-mismatch", f"The toolkit found is CUDA {version}, and {needed}."
    return "library-missing", f"There is a GPU, but no CUDA {wanted.release} cudart and cuBLAS."


def _gpu(capability: Capability) -> str:
    return f"compute capability {capability[0]}.{capability[1]}"


def _driver_runs(version: int) -> str:
    return f"The driver runs CUDA up to {version // 1000}.{version % 1000 // 10}"
