"""Fixes that install a library. Each goes as far as the loader's finding it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.binaries import BadBinary, read_binary
from cudaward_doctor.installed import catalog, names, variables
from cudaward_doctor.installed.copies import copies_of
from cudaward_doctor.installed.framework_kinds import KINDS
from cudaward_doctor.installed.owners import Package, owner_of, read_text
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_proto.report import Fix

_PATH = "LD_LIBRARY_PATH"
_KEPT_AS = ".bad"


def installation(
    name: str, around: Surroundings, text: str, searched: Collection[Path] = ()
) -> Fix:
    command, folder = catalog.source_of(name, around)
    fix = Fix(text, commands=[command] if command else [])
    return _reaching(folder, fix, around, searched) if folder else fix


def replacement(path: str | Path, around: Surroundings, text: str) -> Fix:
    """For a file that is no good, and that would win over any copy installed elsewhere."""
    if owner := owner_of(path, around):
        return owner.reinstallation
    return _restoration(around.on_disk(path), around) or displacement(path, around, text)


def displacement(path: str | Path, around: Surroundings, text: str) -> Fix:
    file, seen = around.on_disk(path), around.as_seen(path)
    command, folder = catalog.source_of(file.name, around)
    if command is None or names.parse(file.name).format != "elf":
        return Fix(text, commands=[command] if command else [])
    if folder is None or folder == file.parent:
        commands = [_in(file.parent, "mv", seen, seen + _KEPT_AS), command]
    else:
        link = ("ln", "-sb", "-S", _KEPT_AS, around.as_seen(folder / file.name), seen)
        commands = [command, _in(file.parent, *link)]
    fix = Fix(f"{text} The old file is kept as {file.name}{_KEPT_AS}.", commands=commands)
    return _reaching(folder, fix, around, [file.parent]) if folder else fix


def matching_build(
    owner: Package | None, around: Surroundings, searched: Collection[Path]
) -> Fix | None:
    """For a package that has a build for each CUDA, and is here in one whose CUDA is not."""
    built = owner and re.fullmatch(r"(.*-cu(?:da)?)(\d\d)\d?x?", owner.name)
    kinds = (k for k in KINDS if built and k.gpu_build.startswith(built[1] + "{}"))
    if not (owner and built and (kind := next(kinds, None))) or owner.manager != "pip":
        return None
    runtimes = {
        copy.identity.version[0]: copy.path.parent
        for copy in reversed(copies_of("libcudart.so", around))
        if copy.format == "elf" and copy.identity.version and not (copy.fault or copy.is_stub)
    }
    majors = [major for major in catalog.WHEEL_RELEASES if major in runtimes]
    if not majors or int(built[2]) in runtimes:
        return None
    major = max(majors, key=lambda each: runtimes[each] in searched)
    if major < int(built[2]):
        return None  # the newer runtime's wheel is a smaller change than an older build
    wanted = kind.gpu_build.format(major)
    fix = Fix(
        f"Replace {owner.name} with {wanted}, its build for the CUDA {major} that is here.",
        commands=[around.pip("uninstall", "-y", owner.name), around.pip("install", wanted)],
    )
    return _reaching(runtimes[major], fix, around, searched)


def is_setting(fix: Fix) -> bool:
    """Whether its variables can be tried alone, with no installation or link to go with them."""
    words = {word for command in fix.commands for word in shlex.split(command)}
    return bool(fix.env) and words.isdisjoint({"install", "ln"})


def _reaching(folder: Path, fix: Fix, around: Surroundings, searched: Collection[Path]) -> Fix:
    if folder in searched or folder in around.folders_in(_PATH):
        return fix
    change = variables.with_entry(around.env, _PATH, around.as_seen(folder))
    return replace(fix, text=f"{fix.text} The loader needs its folder in {_PATH}.", env=change)


def _restoration(file: Path, around: Surroundings) -> Fix | None:
    """Of a file that only says where the real one is."""
    kind = None
    with suppress(OSError):
        try:
            read_binary(file)
        except BadBinary as bad:
            kind = bad.kind
    if kind == "flat-link" and os.path.isfile(file.parent / (target := read_text(file).strip())):
        link = _in(file.parent, "ln", "-sf", target, around.as_seen(file))
        return Fix("Make it a link again.", commands=[link])
    if kind == "lfs-pointer" and any(os.path.exists(each / ".git") for each in file.parents):
        pull = shlex.join(["git", "-C", around.as_seen(file.parent), "lfs", "pull"])
        return Fix("Fetch the real file in its repository.", commands=[pull])
    return None


def _in(folder: Path, *command: str) -> str:
    """A command that writes in `folder`."""
    return shlex.join(command if os.access(folder, os.W_OK) else ["sudo", *command])
