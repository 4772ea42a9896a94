"""The libraries that a predicted load does not find, and what the loader's rules add to that."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.facts import Basis, Dropped, Fact, NotFound, Weight
from cudaward_doctor.installed import names, places
from cudaward_doctor.installed.catalog import is_of_cuda
from cudaward_doctor.installed.search import Miss
from cudaward_doctor.loaders import python, refusals, run_paths
from cudaward_doctor.loaders.dyld import UNKNOWN_PROGRAM
from cudaward_doctor.loaders.prediction import Prediction
from cudaward_doctor.loaders.tree import Node
from cudaward_doctor.sources import libraries

_SUFFIXES = {"elf": ".so", "mach-o": ".dylib", "pe": ".dll"}
_MOST_EXPLAINED, _MOST_FOLDERS = 24, 100  # each costs a search of the disk; the tree has the rest


def facts(load: Prediction) -> Iterator[Fact]:
    """Also marks as unknown each miss that only the file's own machine could settle."""
    missing: dict[str, list[Node]] = {}
    for node in load.tree.walk():
        if node.state == "missing":
            missing.setdefault(load.model.key(node.leaf), []).append(node)
    in_sight = _foreign_stems(load) if missing and load.model.blind else None
    for nodes in list(missing.values())[:_MOST_EXPLAINED]:
        has_no_copy = in_sight is not None and names.parse(nodes[0].leaf).stem not in in_sight
        if fact := _fact(load, nodes[0], has_no_copy):
            yield fact
        for node in nodes if not fact else ():
            node.state = "absent" if node.opened_later else "unknown"
            node.rule = "opened later" if node.opened_later else "not checked: needs --root"


def _foreign_stems(load: Prediction) -> set[str]:
    """Of the libraries here that are for the file's system. One search spares one for each name."""
    folders = [folder for folder, _ in places.library_folders(load.disk, load.model.format)]
    attempts = (attempt for node in load.tree.walk() for attempt in node.attempts)
    stems, suffix = set(), _SUFFIXES[load.model.format]
    for folder in {*folders, *(Path(attempt.path).parent for attempt in attempts)}:
        with suppress(OSError):
            files = [file for file in os.listdir(folder) if suffix in file.lower()]
            stems |= {names.parse(file).stem for file in files}
    return stems


def _fact(load: Prediction, node: Node, has_no_copy: bool) -> Fact | None:
    """`has_no_copy` says that a search of this machine would be in vain."""
    assert node.parent
    for attempt in node.attempts:
        if attempt.fault and attempt.fault.sign:
            taken = replace(node, path=attempt.path, rule=attempt.rule, fault=attempt.fault)
            return refusals.unusable(load, taken)
    is_settled, near = _is_settled(load, node), run_paths.just_missed(load, node)
    unsearched = NotFound(load.host, Basis.PREDICTED, node.leaf, requester=node.parent.path)
    fact = _on_disk(load, node, near) if is_settled or near or not has_no_copy else unsearched
    if not isinstance(fact, NotFound):
        return None if node.opened_later else fact
    miss = fact.nearest.miss if fact.nearest else None
    copy = str(fact.copies[0].copy.path) if miss is Miss.OFF_PATH else None
    fact.asked_as, fact.dropped = node.name, _dropped(load, node)
    if node.opened_later:
        # It may never be asked for, so only a copy that is there and out of reach counts.
        fact.evidence[:1] = [
            f"{node.parent.leaf} opens {node.name} by its own code, after it is loaded."
        ]
        return fact if miss in (Miss.OFF_PATH, Miss.MISNAMED) else None
    fact.bad_run_paths = run_paths.faults(load, node, copy)
    if not libraries.is_nowhere(fact) or fact.dropped:
        return fact
    if load.model.blind and fact.bad_run_paths:
        unsearched.bad_run_paths = fact.bad_run_paths
        unsearched.evidence = ["Whether it is installed cannot be seen without --root."]
        return None if _has_outside_route(load, node) else unsearched
    if load.model.blind:
        fact.evidence.append(
            "That its own machine lacks it too is a guess: --root can settle that."
        )
    if fact.name.is_driver and not load.whole_process:
        fact.weight = Weight.BACKGROUND  # the file may only be being looked at here
    return fact if is_settled else None


def _on_disk(load: Prediction, node: Node, near: list[str]) -> Fact:
    assert node.parent
    tried = [attempt.path for attempt in node.attempts if not attempt.ignored][:_MOST_FOLDERS]
    name = tried[0] if load.model.format == "elf" and "/" in node.name and tried else node.leaf
    folders = [os.path.dirname(path) for path in tried]
    fact = libraries.missing(load.host, Basis.PREDICTED, name, node.parent.path, folders, near)
    fact.evidence += [
        f"{load.shown(attempt.path)} [{attempt.rule}] is ignored: {attempt.ignored}."
        for attempt in node.attempts
        if attempt.ignored and load.model.machine.is_file(attempt.path)
    ]
    if node.name.startswith("@rpath/") and not run_paths.entries(node):
        fact.evidence.append(f"{node.parent.leaf} has no LC_RPATH for @rpath to stand for.")
    return fact


def _dropped(load: Prediction, node: Node) -> Dropped | None:
    why = load.model.stripped
    for attempt in node.attempts:
        if why and attempt.ignored == why and load.model.machine.is_file(attempt.path):
            value = load.host.env.get(attempt.rule, "")
            return Dropped(attempt.rule, value, os.path.dirname(attempt.path), why)
    return None


def _is_settled(load: Prediction, node: Node) -> bool:
    """Whether a library that is nowhere in sight is nowhere on the file's machine either."""
    if any(attempt.ignored == UNKNOWN_PROGRAM for attempt in node.attempts):
        return False
    if not load.model.blind or names.parse(node.leaf).is_private:
        return True
    is_installed_apart = is_of_cuda(node.leaf) or python.is_of_another_package(node.leaf)
    return not is_installed_apart and not _has_outside_route(load, node)


def _has_outside_route(load: Prediction, node: Node) -> bool:
    """Whether the file itself leads to a folder of its machine, outside its own package."""
    if load.model.format != "mach-o":
        return load.model.format == "elf"
    if not node.name.startswith("@rpath/"):
        return node.name.startswith("/") or "/" not in node.name
    return any(entry.startswith(("/", "@executable_path")) for entry in run_paths.entries(node))
