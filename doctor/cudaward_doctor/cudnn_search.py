"""Finds the cuDNN that goes with a toolkit. Files are read, and none is loaded.

cuDNN is released apart from CUDA, and its file names do not say which CUDA it was built for.
The toolkit's own place is searched first, then the others in their usual order. In each, the newest
cuDNN comes first. A copy is passed over if it is for another CUDA, or lacks a sound part: cuDNN
aborts the process for a missing part, and a part that is cut short crashes the loader.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import first_calls, ranking
from cudaward_doctor.facts import Basis, Fact, NotFound, Observed, SignName, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.installed import copies
from cudaward_doctor.installed.owners import owner_of
from cudaward_doctor.installed.places import OVERRIDE, Place, glob, toolkit_places, wheel_folders
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.load_failures import LoadFailure, finding_of
from cudaward_doctor.releases import file_name
from cudaward_doctor.sources import libraries, observed
from cudaward_doctor.toolkits import Toolkit, host_of
from cudaward_proto.report import Finding

# What convolution needs of each major, in the order of loading.
_PARTS = {
    9: ("graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"),
    8: ("ops_infer", "cnn_infer"),
    7: (),
}
# The first and the last CUDA with which each major is looked for.
_GOES_WITH = {9: ((11,), (13,)), 8: ((10, 1), (13,)), 7: ((8, 0), (10, 2))}
_LATER_PARTS = ("engines_tensor_ir", "ext")  # of some releases only
_USER_OF_CUBLAS = {9: "engines_precompiled", 8: "ops_infer"}
_CUBLAS_NAME = b"libcublasLt.so."
_OLDEST_GPU_OF_NEW_RELEASES = (7, 5)


def files_to_load(toolkit: Toolkit, surroundings: Surroundings) -> list[Path]:
    """cuDNN's parts, then the library that fronts them. Raises LoadFailure."""
    pinned, host = bool(surroundings.env.get(OVERRIDE)), host_of(surroundings, toolkit.platform)
    places = [toolkit.place]
    places += () if pinned else toolkit_places(surroundings, wheel_folders(surroundings))
    faults = []
    fronts = (front for place in places for front in _fronts(place, toolkit))
    for front, major in dict.fromkeys(fronts):
        parts = [_part(front, name, major) for name in _PARTS[major]]
        parts += filter(os.path.lexists, (_part(front, name, major) for name in _LATER_PARTS))
        fault = _damage(host, toolkit, [front, *parts]) or _mismatch(host, toolkit, front, major)
        if fault is None:
            return [*parts, front]
        faults.append(finding_of(fault))
    first, *others = faults or [finding_of(_absence(host, toolkit, places))]
    also = (f"Also: {fault.summary}" for fault in others)
    raise LoadFailure(replace(first, evidence=[*first.evidence, *also]))


def from_status(
    path: str,
    status_name: str,
    message: str,
    toolkit: Toolkit,
    capability: tuple[int, int],
    surroundings: Surroundings,
) -> Finding:
    """For a call that failed as cuDNN started, on a GPU where the driver and cuBLAS work."""
    host = host_of(surroundings, toolkit.platform)
    fact = first_calls.status(host, path, status_name, message)
    cause = ranking.read([fact])[0].cause
    is_unsupported = cause.name == "gpu-unsupported"
    if not is_unsupported and fact.weight is not Weight.SYMPTOM and cause.blames == "file":
        return finding_of(fact)
    is_too_old = capability < _OLDEST_GPU_OF_NEW_RELEASES and not toolkit.release.is_old
    sign: SignName = "cudnn-unsupported" if is_unsupported or is_too_old else "cudnn-refused"
    fact = _fact(host, toolkit, sign, path, f"{path}: {message}")
    return finding_of(replace(fact, is_doubtful=not is_unsupported))


def _fact(
    host: Host, toolkit: Toolkit, sign: SignName, path: str, *evidence: str, **fields: str
) -> Fact:
    cuda = str(toolkit.release)
    return observed(host, Basis.PREDICTED, sign, path, *evidence, cuda=cuda, **fields)


def _majors(toolkit: Toolkit) -> list[int]:
    """The newest first. The Mac had only 7."""
    version = toolkit.release.version
    majors = [major for major, (first, last) in _GOES_WITH.items() if first <= version <= last]
    return majors if majors and toolkit.platform != "darwin" else [min(_GOES_WITH)]


def _fronts(place: Place, toolkit: Toolkit) -> Iterator[tuple[Path, int]]:
    for major in _majors(toolkit):
        name = file_name("cudnn", str(major), toolkit.platform)
        for folder in place.existing():
            yield from ((front, major) for front in _spellings(folder, name)[:1])


def _part(front: Path, name: str, major: int) -> Path:
    soname = f"libcudnn_{name}.so.{major}"
    return next(iter(_spellings(front.parent, soname)), front.parent / soname)


def _spellings(folder: Path, soname: str) -> list[Path]:
    return glob(folder, soname) or glob(folder, f"{soname}.*")[::-1]


def _damage(host: Host, toolkit: Toolkit, files: list[Path]) -> Fact | None:
    assert host.disk
    file = next((each for each in files if copies.examine(each, host.disk).fault), None)
    if file is None:
        return None
    fact = libraries.missing(host, Basis.PREDICTED, str(file))
    if isinstance(fact, Observed) or owner_of(file, host.disk):
        return replace(fact, copies=[]) if isinstance(fact, NotFound) else fact
    folder = host.seen(file.parent)
    return _fact(host, toolkit, "no-cudnn-part", file.name, *fact.evidence, folder=folder)


def _mismatch(host: Host, toolkit: Toolkit, front: Path, major: int) -> Fact | None:
    assert host.disk
    if major not in _USER_OF_CUBLAS:  # 7 has all that it needs of CUDA linked in
        return None
    part = _part(front, _USER_OF_CUBLAS[major], major)
    built_for = _cublas_major(host.disk.real(part))
    if built_for in (None, toolkit.major):
        return None
    reason = f"was built for CUDA {built_for}, and the toolkit is CUDA {toolkit.major}"
    evidence = [f"{part.name} asks for libcublasLt.so.{built_for}.", f"The toolkit is {toolkit}."]
    return _fact(host, toolkit, "other-cudnn", str(front), *evidence, reason=reason)


def _cublas_major(path: Path) -> int | None:
    """From the name that it gives to dlopen, which lies before its hundreds of MB of kernels."""
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        if (start := data.find(_CUBLAS_NAME)) >= 0:
            end = start + len(_CUBLAS_NAME)
            digits = re.match(rb"\d+", data[end : end + 4])
            return int(digits[0]) if digits else None
    return None


def _absence(host: Host, toolkit: Toolkit, places: list[Place]) -> Fact:
    majors = _majors(toolkit)
    soname = file_name("cudnn", str(majors[0]), toolkit.platform)
    searched = list(dict.fromkeys(str(folder) for place in places for folder in place.existing()))
    fact = libraries.missing(host, Basis.PREDICTED, soname, None, searched)
    cause = ranking.read([fact])[0].cause.name
    if cause == "library-off-path" and host.env.get(OVERRIDE):
        return _fact(host, toolkit, "pinned-out", soname, *fact.evidence)
    if cause == "library-missing":
        return _fact(host, toolkit, "no-cudnn", soname, *fact.evidence)
    if cause == "version-mismatch":
        usable = " or ".join(map(str, reversed(majors)))
        reason = f"is not the installed cuDNN. With CUDA {toolkit.release}, `nn` can use {usable}"
        return _fact(host, toolkit, "other-cudnn", soname, *fact.evidence, reason=reason)
    return fact
