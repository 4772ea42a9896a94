"""Why a library was not found. The nearest miss of its `search` is the cause."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

from cudaward_doctor import hardware
from cudaward_doctor.installed import catalog, remedies, variables
from cudaward_doctor.installed.copies import Copy
from cudaward_doctor.installed.owners import owner_of, read_text
from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.search import Miss, Search, Verdict
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_proto.report import Finding, Fix

_COPIES_SHOWN = 6
_FOLDERS_SHOWN = 6


def explain_missing(
    name: str, *, requester: str | None, searched: Sequence[str], surroundings: Surroundings
) -> Finding:
    """`searched` has the folders, or the files, that the loader tried."""
    return _Explanation(name, requester, searched, surroundings).finding()


class _Explanation(Search):
    def finding(self) -> Finding:
        nearest = self.verdicts[0] if self.verdicts else None
        if nearest and nearest.miss < Miss.VERSION:
            explain = {Miss.OFF_PATH: self._off_path, Miss.MISNAMED: self._misnamed}
            return explain.get(nearest.miss, self._spoiled)(nearest)
        if closed := self._closed_folder():
            return self._closed(closed)
        if self.wanted.is_driver:
            return self._no_driver()
        if nearest and nearest.miss is Miss.VERSION:
            return self._other_version(nearest.copy)
        return self._absent()

    def _off_path(self, verdict: Verdict) -> Finding:
        folder = self.around.as_seen(verdict.copy.path.parent)
        variable, env = self.wanted.search_variable, self.around.env
        summary = f"{self.file} is installed in {folder}, where the loader does not look."
        fix = Fix(f"Add that folder to {variable}.", env=self._with_folder(folder))
        if self.fixed_path:
            fix = self._link(verdict.copy, self.fixed_path)
        elif entry := self._unexpanded(verdict.copy.path.parent):
            summary = f"{variable} has {entry} as it was typed, and the loader does not expand it."
            spelled = [folder if e == entry else e for e in variables.entries(env, variable)]
            text = "Spell the folder out: quotes, Dockerfiles and unit files keep ~ or $ as it is."
            fix = Fix(text, env={variable: ":".join(spelled)})
        elif verdict.copy.path.parent in self.around.folders_in(variable):
            fix = Fix(
                f"{variable} has that folder, so a guess: it was set after the process started, "
                "or a launcher dropped it. Set it in the shell that starts the program.",
                env=fix.env,
            )
        elif folder in self._configured_folders():
            text = f"Refresh ld.so's cache, which is older than the file, or set {variable}."
            fix = Fix(text, env=fix.env, commands=["sudo ldconfig"])
        return self._finding("library-off-path", summary, fix)

    def _unexpanded(self, folder: Path) -> str | None:
        env = self.around.env
        for entry in variables.entries(env, self.wanted.search_variable):
            meant = Template(re.sub("^~(?=/|$)", "$HOME", entry)).safe_substitute(env)
            if meant != entry and self.around.real(meant) == self.around.real(folder):
                return entry
        return None

    def _misnamed(self, verdict: Verdict) -> Finding:
        copy = verdict.copy
        folder = self.around.as_seen(copy.path.parent)
        summary = f"{self.file} is wanted, but {folder} has it only as {copy.path.name}."
        fix = self._link(copy, self.fixed_path or os.path.join(folder, self.file))
        if not verdict.was_searched and not self.fixed_path:
            text = f"{fix.text} Then add its folder to {self.wanted.search_variable}."
            fix = replace(fix, text=text, env=self._with_folder(folder))
        return self._finding("library-misnamed", summary, fix)

    def _spoiled(self, verdict: Verdict) -> Finding:
        path = self.around.as_seen(verdict.copy.path)
        cause = {
            Miss.UNREADABLE: "permission-denied",
            Miss.ARCHITECTURE: "wrong-architecture",
            Miss.CORRUPT: "corrupt-library",
        }[verdict.miss]
        sound = next((each.copy for each in self.verdicts if each.miss is Miss.OFF_PATH), None)
        if verdict.miss is Miss.UNREADABLE:
            barrier = self.around.as_seen(_barrier(verdict.copy.real))
            command = shlex.join(["sudo", "chmod", "a+rX", barrier])
            fix = Fix("Have its owner make it readable.", commands=[command])
        elif sound and not self.fixed_path:
            folder = self.around.as_seen(sound.path.parent)
            fix = Fix(f"Use the copy in {folder}.", env=self._with_folder(folder, first=True))
        else:
            text = f"Replace it with a sound {self.file} for this machine."
            fix = remedies.replacement(verdict.copy.path, self.around, text)
        finding = self._finding(cause, f"{path} cannot be loaded: {verdict.why}.", fix)
        return replace(finding, library=path)

    def _closed(self, folder: Path) -> Finding:
        barrier = self.around.as_seen(_barrier(folder))
        summary = (
            f"{self.file} was not found. A guess: it is in {self.around.as_seen(folder)}, "
            "which this user may not enter."
        )
        command = shlex.join(["sudo", "chmod", "a+rx", barrier])
        fix = Fix("Have its owner open the folder.", commands=[command])
        return self._finding("permission-denied", summary, fix)

    def _no_driver(self) -> Finding:
        gpus = hardware.nvidia_gpus(self.around.root)
        is_local = self.around.is_this_machine and self.wanted.format == "elf"
        if gpus:
            summary = f"There is an NVIDIA GPU, but its driver's {self.file} is not installed."
        elif is_local:
            summary = f"There is no NVIDIA GPU here, and no {self.file}."
        else:
            summary = f"{self.file} comes with the NVIDIA driver, which was not found."
        fix = hardware.driver_fix(self.around.root) if is_local else Fix("Install NVIDIA's driver.")
        finding = self._finding("driver-missing", summary, fix)
        return replace(finding, evidence=finding.evidence + gpus)

    def _other_version(self, copy: Copy) -> Finding:
        wanted, found = catalog.release_of(self.wanted), catalog.release_of(copy.identity)
        owner = owner_of(self.requester, self.around) if self.requester else None
        who = owner.name if owner else os.path.basename(self.requester or "") or "the program"
        subject = who if self.requester else who.capitalize()
        if wanted and found and wanted != found:
            summary = (
                f"{subject} was built for CUDA {wanted} and needs {self.file}, "
                f"but CUDA {found} is installed."
            )
            other = f"a build of {who} for CUDA {found}"
        else:
            summary = f"{subject} needs {self.file}, but version {copy.version} is installed."
            other = f"a build of {who} for the version that is here"
        what = f"CUDA {wanted}" if wanted else self.file
        text = f"Install {what} beside it, or {other}. A link under the old name does not work."
        return self._finding("version-mismatch", summary, self._install(text))

    def _absent(self) -> Finding:
        summary = f"{self.file} is not in any of the usual places."
        links = [each.copy.path for each in self.verdicts if each.copy.fault == "dangling"]
        # Some package may have installed it, for something else to delete.
        expected = [*links, *(folder / self.file for folder in self._likely_folders())]
        owner = next(filter(None, (owner_of(path, self.around) for path in expected)), None)
        if owner is None and self.wanted.is_private and self.requester:
            owner = owner_of(self.requester, self.around)
        if owner:
            summary = f"{self.file} is part of {owner}, but the file is gone."
            fix = owner.reinstallation
        elif link := next((f for f in links if f.name == self.file and self.was_tried(f)), None):
            summary = f"{self.around.as_seen(link)} is a link to a file that is gone."
            fix = remedies.displacement(link, self.around, "Install the library again.")
        elif component := catalog.component_of(self.wanted):
            release = catalog.release_of(self.wanted)
            what = component.title + (f" from CUDA {release}" if release else "")
            fix = self._install(f"Install {what}.")
        else:
            variable = self.wanted.search_variable
            fix = self._install(f"Install it, or add the folder that has it to {variable}.")
        return self._finding("library-missing", summary, fix)

    def _likely_folders(self) -> list[Path]:
        in_wheels = [f for site in self.around.sites for f in glob(site, "nvidia/*/lib")]
        own = [f for f in self.searched if any(map(f.is_relative_to, self.around.prefixes))]
        return own + in_wheels

    def _finding(self, cause: str, summary: str, fix: Fix) -> Finding:
        evidence = [f"{self.requester} asks for {self.file}."] if self.requester else []
        if self.searched:
            folders = [self.around.as_seen(folder) for folder in self.searched]
            evidence.append(f"The loader looked in {', '.join(_first(folders, _FOLDERS_SHOWN))}.")
        # The links to one file are one story.
        files = {each.copy.real: each for each in reversed(self.verdicts)}
        shown = [each for each in self.verdicts if files[each.copy.real] is each]
        lines = [self._describe(each) for each in shown[:_COPIES_SHOWN]]
        if len(shown) > _COPIES_SHOWN:
            lines.append(f"{len(shown) - _COPIES_SHOWN} more copies were passed over.")
        evidence += lines or ["No copy of it, in any version, was found on disk."]
        return Finding(cause, self.file, summary, evidence, fix)

    def _describe(self, verdict: Verdict) -> str:
        owner = owner_of(verdict.copy.path, self.around)
        origin = f", of {owner}," if owner else ""
        return f"{self.around.as_seen(verdict.copy.path)}{origin} was passed over: {verdict.why}."

    def _install(self, text: str) -> Fix:
        is_of_cuda = self.requester and catalog.component_of(self.wanted)
        owner = owner_of(self.requester, self.around) if self.requester and is_of_cuda else None
        other_build = remedies.matching_build(owner, self.around, self.searched)
        return other_build or remedies.installation(self.file, self.around, text, self.searched)

    def _link(self, copy: Copy, link: str) -> Fix:
        target = self.around.as_seen(copy.path)
        if self.wanted.format == "pe":
            return Fix(f"Copy {target} to {link}.")
        folder = self.around.on_disk(link).parent
        sudo = [] if os.access(folder, os.W_OK) and self.around.is_this_machine else ["sudo"]
        force = "-sf" if os.path.lexists(self.around.on_disk(link)) else "-s"
        commands = [] if os.path.isdir(folder) else [[*sudo, "mkdir", "-p", os.path.dirname(link)]]
        commands.append([*sudo, "ln", force, target, link])
        return Fix(
            "Make a link under the name that is wanted.", commands=[*map(shlex.join, commands)]
        )

    def _with_folder(self, folder: str, *, first: bool = False) -> variables.Changes:
        variable = self.wanted.search_variable
        separator = ";" if self.wanted.format == "pe" else ":"
        return variables.with_entry(
            self.around.env, variable, folder, first=first, separator=separator
        )

    def _closed_folder(self) -> Path | None:
        for folder in (*self.searched, *self.around.folders_in(self.wanted.search_variable)):
            try:
                os.stat(folder / self.file)
            except PermissionError:
                return folder
            except OSError:
                continue
        return None

    def _configured_folders(self) -> list[str]:
        files = glob(self.around.root, "etc/ld.so.conf.d/*.conf")
        files.append(self.around.root / "etc/ld.so.conf")
        return [line.strip().rstrip("/") for f in files for line in read_text(f).splitlines()]


def _barrier(path: Path) -> Path:
    """The outermost folder that is shut, or else the file."""
    return next((f for f in reversed(path.parents) if not os.access(f, os.X_OK)), path)


def _first(items: list[str], count: int) -> list[str]:
    return items if len(items) <= count else [*items[:count], f"and {len(items) - count} more"]
