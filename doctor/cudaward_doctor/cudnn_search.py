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
from itertools import chain, islice
from pathlib import Path

from cudaward_doctor import load_failures
from cudaward_doctor.installed import copies, explain_missing, owner_of
from cudaward_doctor.installed.places import OVERRIDE, Place, glob, toolkit_places, wheel_folders
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.load_failures import LoadFailure
from cudaward_doctor.releases import file_name
from cudaward_doctor.toolkits import Toolkit
from cudaward_proto.report import Finding, Fix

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
_WHEELS = {
    11: "nvidia-cudnn-cu11==8.9.*",  # 9 has dropped Kepler
    12: "nvidia-cudnn-cu12>=9.1,<9.11",  # 9.11 dropped the GPUs that CUDA 13 has dropped
    13: "nvidia-cudnn-cu13>=9.13,<10",
}
_OLDEST_GPU_OF_NEW_RELEASES = (7, 5)


def files_to_load(toolkit: Toolkit, surroundings: Surroundings) -> list[Path]:
    """cuDNN's parts, then the library that fronts them. Raises LoadFailure."""
    pinned = bool(surroundings.env.get(OVERRIDE))
    others = toolkit_places(surroundings, wheel_folders(surroundings))
    places = list(islice(chain([toolkit.place], others), 1 if pinned else None))
    faults = []
    fronts = (front for place in places for front in _fronts(place, toolkit))
    for front, major in dict.fromkeys(fronts):
        parts = [_part(front, name, major) for name in _PARTS[major]]
        parts += filter(os.path.lexists, (_part(front, name, major) for name in _LATER_PARTS))
        fault = _damage([front, *parts], toolkit, surroundings)
        fault = fault or _mismatch(front, major, toolkit, surroundings)
        if fault is None:
            return [*parts, front]
        faults.append(fault)
    if not faults:
        raise LoadFailure(_absence(toolkit, places, surroundings))
    evidence = [*faults[0].evidence, *(f"Also: {fault.summary}" for fault in faults[1:])]
    raise LoadFailure(replace(faults[0], evidence=evidence))


def from_status(
    path: str,
    status_name: str,
    message: str,
    toolkit: Toolkit,
    capability: tuple[int, int],
    surroundings: Surroundings,
) -> Finding:
    """For a call that failed as cuDNN started, on a GPU where the driver and cuBLAS work."""
    name = status_name.replace("STATUS_VERSION_", "STATUS_SUBLIBRARY_VERSION_")  # cuDNN 8's
    finding = load_failures.from_status(path, name, message, surroundings.env)
    evidence = [f"{path}: {message}"]
    is_vague = finding.cause in ("driver-not-ready", "driver-mismatch", "no-device")
    if capability < _OLDEST_GPU_OF_NEW_RELEASES and is_vague and not toolkit.release.is_old:
        summary = (
            f"cuDNN does not run on this GPU. A guess: it is 9.11 or later, which has dropped "
            f"compute capability {capability[0]}.{capability[1]}."
        )
        return Finding("gpu-unsupported", path, summary, evidence, _install(toolkit, surroundings))
    if finding.cause == "gpu-unsupported":
        summary = "This cuDNN has no code for this GPU."
        fix = _install(toolkit, surroundings, "--upgrade")
        return Finding("gpu-unsupported", path, summary, evidence, fix)
    if is_vague:
        summary = "cuDNN refused to start, though the driver and cuBLAS work."
        fix = _install(toolkit, surroundings, "--upgrade")
        text = f"A guess: it is too old for the GPU, or too new for the driver. {fix.text}"
        return Finding("crash-on-load", path, summary, evidence, replace(fix, text=text))
    return finding


def _majors(toolkit: Toolkit) -> list[int]:
    """The newest first. The Mac had only 7."""
    version = toolkit.release.version
    majors = [major for major, (first, last) in _GOES_WITH.items() if first <= version <= last]
    return majors if majors and toolkit.platform != "darwin" else [min(_GOES_WITH)]


def _fronts(place: Place, toolkit: Toolkit) -> Iterator[tuple[Path, int]]:
    for major in _majors(toolkit):
        for folder in place.existing():
            name = file_name("cudnn", str(major), toolkit.platform)
            for front in _spellings(folder, name)[:1]:
                yield front, major


def _part(front: Path, name: str, major: int) -> Path:
    soname = f"libcudnn_{name}.so.{major}"
    return next(iter(_spellings(front.parent, soname)), front.parent / soname)


def _spellings(folder: Path, soname: str) -> list[Path]:
    return glob(folder, soname) or glob(folder, f"{soname}.*")[::-1]


def _damage(files: list[Path], toolkit: Toolkit, surroundings: Surroundings) -> Finding | None:
    for file in files:
        copy = copies.examine(file, surroundings)
        if copy.fault is None:
            continue
        if copy.fault == "unreadable":
            fix = Fix("Make the file and its folders readable.")
        elif owner := owner_of(file, surroundings):
            fix = owner.reinstallation
        else:
            fix = _install(toolkit, surroundings)
            text = f"Replace all of cuDNN in {file.parent}, or else: {fix.text}"
            fix = replace(fix, text=text)
        if not os.path.lexists(file):
            summary = f"cuDNN in {file.parent} lacks its part {file.name}."
            return Finding("library-missing", file.name, summary, [], fix)
        causes = {"unreadable": "permission-denied", "dangling": "library-missing"}
        summary = f"{file} cannot be loaded: {copy.detail}."
        return Finding(causes.get(copy.fault, "corrupt-library"), str(file), summary, [], fix)
    return None


def _mismatch(
    front: Path, major: int, toolkit: Toolkit, surroundings: Surroundings
) -> Finding | None:
    if major not in _USER_OF_CUBLAS:  # 7 has all that it needs of CUDA linked in
        return None
    part = _part(front, _USER_OF_CUBLAS[major], major)
    built_for = _cublas_major(surroundings.real(part))
    if built_for in (None, toolkit.major):
        return None
    summary = f"{front} was built for CUDA {built_for}, and the toolkit is CUDA {toolkit.major}."
    evidence = [f"{part.name} asks for libcublasLt.so.{built_for}.", f"The toolkit is {toolkit}."]
    fix = _install(toolkit, surroundings)
    owner = owner_of(front, surroundings)
    if owner and owner.manager == "pip":  # the two wheels have the same files
        fix = replace(
            fix, commands=[surroundings.pip("uninstall", "-y", owner.name), *fix.commands]
        )
    return Finding("version-mismatch", str(front), summary, evidence, fix)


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


def _absence(toolkit: Toolkit, places: list[Place], surroundings: Surroundings) -> Finding:
    majors = _majors(toolkit)
    soname = file_name("cudnn", str(majors[0]), toolkit.platform)
    searched = list(dict.fromkeys(str(folder) for place in places for folder in place.existing()))
    finding = explain_missing(soname, requester=None, searched=searched, surroundings=surroundings)
    if finding.cause == "library-off-path" and surroundings.env.get(OVERRIDE):
        summary = f"{soname} is installed, but not under {OVERRIDE}, which rules out other places."
        fix = Fix(f"Link cuDNN's files into that toolkit, or unset {OVERRIDE}.", {OVERRIDE: None})
        return replace(finding, summary=summary, fix=fix)
    if finding.cause == "library-missing":
        summary = f"There is no cuDNN for CUDA {toolkit.release}, which `nn` needs: no {soname}."
        is_lost = any("--force-reinstall" in command for command in finding.fix.commands)
        if not is_lost:
            return replace(finding, summary=summary, fix=_install(toolkit, surroundings))
    if finding.cause == "version-mismatch":
        summary = (
            f"The cuDNN that is installed is not one that `nn` can use with CUDA "
            f"{toolkit.release}, which is {' or '.join(map(str, reversed(majors)))}."
        )
        return replace(finding, summary=summary, fix=_install(toolkit, surroundings))
    return finding


def _install(toolkit: Toolkit, surroundings: Surroundings, *options: str) -> Fix:
    if toolkit.major not in _WHEELS:
        return Fix(
            f"Copy cuDNN {_majors(toolkit)[0]} for CUDA {toolkit.release}, from NVIDIA's cuDNN "
            f"Archive or from conda, into the toolkit: {toolkit}."
        )
    text = f"Install cuDNN for CUDA {toolkit.major} in your program's environment."
    # Its dependency is cuBLAS, which the toolkit has.
    commands = [surroundings.pip("install", *options, "--no-deps", _WHEELS[toolkit.major])]
    if not surroundings.env.get(OVERRIDE):
        return Fix(text, commands=commands)
    text += f" Then link its files into the toolkit at {OVERRIDE}, or unset that."
    return Fix(text, env={OVERRIDE: None}, commands=commands)
