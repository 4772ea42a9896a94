"""What a search of the disk says of a library that the loader did not find."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.facts import Basis, CompilerRefused, Fact, NotFound, SignName
from cudaward_doctor.host import Host
from cudaward_doctor.installed import compilers
from cudaward_doctor.installed.owners import owner_of
from cudaward_doctor.installed.search import Miss, PassedOver, Search
from cudaward_doctor.sources import observed

_MOST_SHOWN = 6
_SIGNS: dict[Miss, SignName] = {
    Miss.UNREADABLE: "unreadable",
    Miss.ARCHITECTURE: "architecture",
    Miss.CORRUPT: "corrupt",
}


def missing(
    host: Host,
    basis: Basis,
    name: str,
    requester: str | None = None,
    searched: Sequence[str] = (),
    near: Iterable[str] = (),
) -> Fact:
    """`searched` has the folders, or the files, that the loader tried. `near` has likely copies."""
    assert host.disk
    disk = replace(host.disk, near=(*host.disk.near, *map(Path, near)))
    search = Search(name, requester, searched, disk)
    evidence, nearest = _evidence(host, search), next(iter(search.copies), None)
    if nearest and nearest.miss in _SIGNS:
        path, reason = str(nearest.copy.path), f"cannot be loaded: {nearest.why}"
        fact = observed(host, basis, _SIGNS[nearest.miss], path, *evidence, reason=reason)
        fact.fields["barriers"] = host.seen(_barrier(nearest.copy.real))
        sound = (str(each.copy.path) for each in search.copies if each.miss is Miss.OFF_PATH)
        return replace(fact, better=None if search.fixed_path else next(sound, None))
    if (not nearest or nearest.miss >= Miss.VERSION) and (folder := _closed_folder(host, search)):
        path, barrier = str(folder / search.file), host.seen(_barrier(folder))
        evidence.append(f"This user may not enter {barrier}, so it cannot be seen.")
        fact = observed(host, basis, "unreadable", path, *evidence, barriers=barrier)
        return replace(fact, is_doubtful=True)
    absent = NotFound(host, basis, name, requester=requester, search=search, copies=search.copies)
    return replace(absent, evidence=evidence)


def is_nowhere(fact: Fact) -> bool:
    """Whether no copy in any version is on disk."""
    return isinstance(fact, NotFound) and not (fact.nearest and fact.nearest.miss <= Miss.VERSION)


def is_on_disk(fact: Fact) -> bool:
    """Whether the very version that was wanted is on disk, in some place or state."""
    return not isinstance(fact, NotFound) or bool(fact.nearest and fact.nearest.miss < Miss.VERSION)


def _evidence(host: Host, search: Search) -> list[str]:
    def describe(each: PassedOver) -> str:
        owner = owner_of(each.copy.path, search.around)
        origin = f", of {owner}," if owner else ""
        return f"{host.seen(each.copy.path)}{origin} was passed over: {each.why}."

    evidence = []
    if search.requester:
        evidence.append(f"{host.seen(search.requester)} asks for {search.file}.")
    if folders := [host.seen(folder) for folder in search.searched]:
        more = f", and {len(folders) - _MOST_SHOWN} more" * (len(folders) > _MOST_SHOWN)
        evidence.append(f"The loader looked in {', '.join(folders[:_MOST_SHOWN])}{more}.")
    # The links to one file are one story.
    files = {each.copy.real: each for each in reversed(search.copies)}
    shown = [each for each in search.copies if files[each.copy.real] is each]
    evidence += map(describe, shown[:_MOST_SHOWN])
    if len(shown) > _MOST_SHOWN:
        evidence.append(f"{len(shown) - _MOST_SHOWN} more copies were passed over.")
    return evidence if shown else [*evidence, "No copy of it, in any version, was found on disk."]


def _closed_folder(host: Host, search: Search) -> Path | None:
    for folder in (*search.searched, *search.around.folders_in(host.variable)):
        try:
            os.stat(folder / search.file)
        except PermissionError:
            return folder
        except OSError:
            continue
    return None


def _barrier(path: Path) -> Path:
    """The outermost folder that is closed to this user, or else the file."""
    return next((f for f in reversed(path.parents) if not os.access(f, os.X_OK)), path)


def refusal_of_nvcc(host: Host, compiler: compilers.Compiler | None) -> list[Fact]:
    """If it refuses its host compiler. The other installed compilers are then tried."""
    if not (host.disk and compiler and compiler.is_refusal):
        return []
    evidence = [f"{compiler.nvcc} could not compile a one-line kernel: {compiler.complaint}"]
    if compiler.host_banner:
        evidence.append(f"The host compiler is {compiler.host}: {compiler.host_banner}.")
    accepted = compilers.accepted_compiler(compiler, host.disk)
    fact = CompilerRefused(host, Basis.PROBED, compiler.host, compiler=compiler, accepted=accepted)
    return [replace(fact, evidence=evidence)]
