"""Whether a miss is the fault of the run paths written in the files: RPATH, RUNPATH, LC_RPATH."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.catalog import is_of_cuda
from cudaward_doctor.installed.surroundings import site_of
from cudaward_doctor.loaders.case import Case
from cudaward_doctor.loaders.tree import Node
from cudaward_proto.report import Finding, Fix

_TAGS = ("RPATH", "RUNPATH", "LC_RPATH")


def entries(node: Node) -> list[str]:
    """Those that have a say in finding this node."""
    binaries = (holder.binary for holder in _holders(node) if holder.binary)
    return [entry for binary in binaries for entry in binary.runpaths or binary.rpaths]


def just_missed(case: Case, node: Node) -> list[str]:
    """Files that a rule would reach if it applied, or if it were spelled right."""
    paths = [attempt.path for attempt in node.attempts if attempt.ignored]
    for holder in _holders(node):
        paths += [f"{meant}/{node.leaf}" for _, meant in case.model.run_path_flaws(holder).values()]
    return [os.path.normpath(path) for path in paths if case.model.machine.is_file(path)]


def finding(case: Case, node: Node, copy: str | None) -> Finding | None:
    """`copy` is a file that would do."""
    assert node.parent
    model = case.model
    evidence = [*_flaws(case, node)] or [*_dead_ends(case, node, copy)]
    if not evidence:
        return None
    summary = f"{node.parent.leaf} cannot find {node.leaf}, because its run paths are broken."
    if copy is None:
        release = catalog.release_of(names.parse(node.leaf))
        what = f"CUDA {release}'s lib folder" if release else "its folder"
        evidence += ["Whether it is installed cannot be seen without --root."] * model.blind
        fix = Fix(f"Once it is installed, put {what} on {model.variable}.")
    else:
        evidence.append(f"{case.shown(copy)} would do.")
        folder = os.path.dirname(copy)
        text = f"Add {case.shown(folder)} to {model.variable}, or write it into the file."
        fix = Fix(text, env=model.path_with(folder), commands=[rewrite(case, node, copy)])
    return Finding("broken-rpath", node.leaf, summary, evidence, fix)


def rewrite(case: Case, node: Node, copy: str) -> str:
    """The command that makes the requester find `copy` with no variable."""
    assert node.parent
    file, folder = case.shown(node.parent.path), case.shown(os.path.dirname(copy))
    if case.model.format == "elf":
        return shlex.join(["patchelf", "--add-rpath", folder, file])
    if node.name == f"@rpath/{node.leaf}":
        return shlex.join(["install_name_tool", "-add_rpath", folder, file])
    return shlex.join(["install_name_tool", "-change", node.name, case.shown(copy), file])


def _holders(node: Node) -> list[Node]:
    assert node.parent and node.parent.binary
    requester = node.parent.binary
    if requester.format == "mach-o":
        return list(node.parent.lineage()) if node.name.startswith("@rpath/") else []
    if "/" in node.name:
        return []
    return [node.parent] if requester.runpaths else list(node.parent.lineage())


def _flaws(case: Case, node: Node) -> Iterator[str]:
    """Entries that cannot work as they are written."""
    model = case.model
    for holder in _holders(node):
        for entry, (why, meant) in model.run_path_flaws(holder).items():
            # Junk in an RPATH is common, and harmless unless it was meant to lead here.
            if model.format == "mach-o" or model.machine.is_file(f"{meant}/{node.leaf}"):
                yield f"{holder.leaf} has the run path {entry}: {why}."
    for attempt in node.attempts:
        if attempt.ignored and attempt.rule.startswith(("RPATH", "RUNPATH")):
            yield f"The {attempt.rule} leads to {case.shown(attempt.path)}, but {attempt.outcome}."


def _dead_ends(case: Case, node: Node, copy: str | None) -> Iterator[str]:
    """Sound entries are to blame only if the library came with the file, so they had to find it."""
    assert node.parent
    is_macho, is_bundled = (
        case.model.format == "mach-o",
        bool(copy and _came_with(case, node, copy)),
    )
    if is_macho and not node.name.startswith(("/", "@")):
        if is_bundled or "/" in node.name:
            yield f"It asks for {node.name}, which depends on the working directory."
    elif case.model.format == "pe" or not _holders(node):
        return
    elif is_bundled and entries(node):
        yield f"Its run paths lead elsewhere: {', '.join(entries(node))}."
    elif is_bundled:
        yield f"{node.parent.leaf} has no run path."
    elif is_macho and case.model.blind and not copy and not entries(node) and is_of_cuda(node.leaf):
        yield f"{node.parent.leaf} has no LC_RPATH for @rpath to stand for."


def _came_with(case: Case, node: Node, copy: str) -> bool:
    assert node.parent and node.parent.path
    folder = Path(os.path.normpath(node.parent.path)).parent
    site = site_of(folder)
    if site and site != folder:
        package = folder.relative_to(site).parts[0].partition(".")[0]
        homes = (f"{site / package}/", f"{site / package}.libs/")
        # Each folder of `nvidia` is a wheel of its own.
        is_inside = Path(copy).parent == folder if package == "nvidia" else copy.startswith(homes)
        return is_inside or names.parse(node.leaf).is_private
    tried = [os.path.dirname(each.path) for each in node.attempts if each.rule.startswith(_TAGS)]
    if not tried or any(os.path.isdir(case.model.machine.real(each)) for each in tried):
        return False
    has_own_tree = case.model.machine.inner(str(folder.parent)).count("/") > 1
    return Path(copy).is_relative_to(folder.parent if has_own_tree else folder)
