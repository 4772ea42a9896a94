"""Why a library is not found: what is on disk is `installed`'s question, and the rules are ours."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import installed
from cudaward_doctor.installed import names, places
from cudaward_doctor.installed.catalog import is_of_cuda
from cudaward_doctor.loaders import python, refusals, run_paths
from cudaward_doctor.loaders.case import Case
from cudaward_doctor.loaders.dyld import UNKNOWN_PROGRAM
from cudaward_doctor.loaders.tree import Node
from cudaward_doctor.loaders.windows import Windows
from cudaward_proto.report import Finding, Fix

_NOWHERE = ("library-missing", "driver-missing")
_SUFFIXES = {"elf": ".so", "mach-o": ".dylib", "pe": ".dll"}
_MOST_EXPLAINED, _MOST_FOLDERS = 24, 100  # each costs a search of the disk; the tree has the rest


def findings(case: Case) -> Iterator[Finding]:
    """Also marks as unknown each miss that only the file's own machine could settle."""
    missing: dict[str, list[Node]] = {}
    for node in case.tree.walk():
        if node.state == "missing":
            missing.setdefault(case.model.key(node.leaf), []).append(node)
    in_sight = _foreign_stems(case) if missing and case.model.blind else None
    for nodes in list(missing.values())[:_MOST_EXPLAINED]:
        has_no_copy = in_sight is not None and names.parse(nodes[0].leaf).stem not in in_sight
        explained = _explain(case, nodes[0], has_no_copy)
        yield from explained
        for node in nodes if not explained else ():
            node.state = "absent" if node.opened_later else "unknown"
            node.rule = "opened later" if node.opened_later else "not checked: needs --root"


def _foreign_stems(case: Case) -> set[str]:
    """Of the libraries here that are for the file's system. One search spares one for each name."""
    folders = [folder for folder, _ in places.library_folders(case.around, case.model.format)]
    attempts = (attempt for node in case.tree.walk() for attempt in node.attempts)
    stems, suffix = set(), _SUFFIXES[case.model.format]
    for folder in {*folders, *(Path(attempt.path).parent for attempt in attempts)}:
        with suppress(OSError):
            files = [file for file in os.listdir(folder) if suffix in file.lower()]
            stems |= {names.parse(file).stem for file in files}
    return stems


def _explain(case: Case, node: Node, has_no_copy: bool) -> list[Finding]:
    """`has_no_copy` says that a search of this machine would be in vain."""
    assert node.parent
    for attempt in node.attempts:
        if attempt.fault and attempt.fault.cause in refusals.ADVICE:
            taken = replace(node, path=attempt.path, rule=attempt.rule, fault=attempt.fault)
            return [refusals.unusable(case, taken)]
    if stripped := _stripped(case, node):
        return [stripped]
    is_settled, near = _is_settled(case, node), run_paths.just_missed(case, node)
    on_disk = _on_disk(case, node, near) if is_settled or near or not has_no_copy else None
    cause = on_disk.cause if on_disk else "library-missing"
    if node.opened_later:
        # It may never be asked for, so only a copy that is there and out of reach counts.
        if on_disk is None or cause not in ("library-off-path", "library-misnamed"):
            return []
        evidence = f"{node.parent.leaf} opens {node.name} by its own code, after it is loaded."
        return [replace(on_disk, evidence=[evidence, *on_disk.evidence[1:]])]
    copies = (
        [*near, *(path for _, path in case.copies(node))] if cause == "library-off-path" else []
    )
    broken = run_paths.finding(case, node, copies[0] if copies else None)
    if on_disk and copies:
        return [_with_a_fix_that_applies(case, node, broken or on_disk, copies[0])]
    if cause in _NOWHERE and case.model.blind and broken:
        return [] if _has_outside_route(case, node) else [broken]
    if on_disk is None or (cause in _NOWHERE and not is_settled):
        return []
    return [on_disk, broken] if broken else [on_disk]


def _on_disk(case: Case, node: Node, near: list[str]) -> Finding:
    assert node.parent
    tried = [attempt.path for attempt in node.attempts if not attempt.ignored][:_MOST_FOLDERS]
    finding = installed.explain_missing(
        tried[0] if case.model.format == "elf" and "/" in node.name and tried else node.leaf,
        requester=node.parent.path,
        searched=[os.path.dirname(path) for path in tried],
        surroundings=replace(case.around, near=(*case.around.near, *map(Path, near))),
    )
    evidence = [
        f"{case.shown(attempt.path)} [{attempt.rule}] is ignored: {attempt.outcome}."
        for attempt in node.attempts
        if attempt.ignored and case.model.machine.is_file(attempt.path)
    ]
    if node.name.startswith("@rpath/") and not run_paths.entries(node):
        evidence.append(f"{node.parent.leaf} has no LC_RPATH for @rpath to stand for.")
    if case.model.blind and finding.cause in _NOWHERE:
        evidence.append("That its own machine lacks it too is a guess: --root can settle that.")
    return replace(finding, evidence=finding.evidence + evidence)


def _with_a_fix_that_applies(case: Case, node: Node, finding: Finding, copy: str) -> Finding:
    model, folder = case.model, os.path.dirname(copy)
    if model.stripped:
        return replace(finding, fix=_without_variables(case, node, copy))
    if isinstance(model, Windows) and model.ignores_path:
        call = f"os.add_dll_directory({model.entry(folder)!r})"
        text = f"Call {call} before the import: Python 3.8 and later ignore PATH."
        return replace(finding, fix=Fix(text))
    if isinstance(model, Windows):
        return replace(finding, fix=Fix("Add that folder to PATH.", env=model.path_with(folder)))
    return finding


def _stripped(case: Case, node: Node) -> Finding | None:
    why = case.model.stripped
    for attempt in node.attempts:
        if attempt.ignored and attempt.outcome == why and case.model.machine.is_file(attempt.path):
            summary = f"{attempt.rule} leads to {node.leaf}, but the loader drops it: {why}."
            evidence = [
                f"{case.shown(attempt.path)} exists.",
                "The variable is deleted as that program starts, so its children lose it too.",
            ]
            fix = _without_variables(case, node, attempt.path)
            return Finding("env-stripped", node.leaf, summary, evidence, fix)
    return None


def _without_variables(case: Case, node: Node, copy: str) -> Fix:
    folder = case.shown(os.path.dirname(copy))
    if case.model.format == "elf":
        text = f"{case.model.variable} cannot help, so put {folder} in ld.so's cache."
        listing = f"echo {shlex.quote(folder)} | sudo tee -a /etc/ld.so.conf.d/local.conf"
        return Fix(text, commands=[listing, "sudo ldconfig"])
    text = (
        "Use a Python that is not part of macOS, started directly and not through /bin/sh or "
        "/usr/bin/env. Or write the folder into the file."
    )
    return Fix(text, commands=[run_paths.rewrite(case, node, copy)])


def _is_settled(case: Case, node: Node) -> bool:
    """Whether a library that is nowhere in sight is nowhere on the file's machine either."""
    if any(attempt.outcome == UNKNOWN_PROGRAM for attempt in node.attempts):
        return False
    if not case.model.blind or names.parse(node.leaf).is_private:
        return True
    is_installed_apart = is_of_cuda(node.leaf) or python.is_of_another_package(node.leaf)
    return not is_installed_apart and not _has_outside_route(case, node)


def _has_outside_route(case: Case, node: Node) -> bool:
    """Whether the file itself leads to a folder of its machine, outside its own package."""
    if case.model.format != "mach-o":
        return case.model.format == "elf"
    if not node.name.startswith("@rpath/"):
        return node.name.startswith("/") or "/" not in node.name
    return any(entry.startswith(("/", "@executable_path")) for entry in run_paths.entries(node))
