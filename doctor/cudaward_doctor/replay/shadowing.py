"""The wrong copy of a library was loaded, and a better one is on disk."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.facts import Basis, Shadowed, Unresolved, Weight
from cudaward_doctor.installed import names, variables
from cudaward_doctor.installed.copies import sound_copies
from cudaward_doctor.installed.owners import owner_of
from cudaward_doctor.replay.files import binary_at, dependencies, exports
from cudaward_doctor.replay.run import Run, loaded_by, suspects_on_stack, top_level
from cudaward_doctor.watch.records import Load, Outcome, Search, can_be_culprit

_PATH, _PRELOAD = "LD_LIBRARY_PATH", "LD_PRELOAD"
_MOST_SUSPECTS = 40


def with_the_symbol(run: Run, process: Outcome, load: Load, lack: Unresolved) -> Shadowed | None:
    """The loader missed a symbol or a version that another copy of some library has."""
    assert lack.user
    file, user = lack.library or lack.user, lack.user
    served = [] if lack.versions else dependencies(file, [*load.preloaded, *load.mapped])
    is_provider = lack.versions or not load.mapped  # dlsym names the library that it was given
    wanted = "".join(lack.versions or lack.symbols)  # the loader names one, or else none
    for winner in ([file] * bool(is_provider) + served)[:_MOST_SUSPECTS] if wanted else ():
        for rival in _rivals(run, process, winner, user):
            has_version = (binary := binary_at(rival)) and wanted in binary.versions_defined
            if has_version or (lack.symbols and exports(rival, lack.symbols)):
                why = f"{os.path.basename(user)} needs {wanted}, which only the second has."
                return _fact(run, process, load, (winner, rival), user, why)
    return None


def suspects(run: Run, process: Outcome) -> Iterator[Shadowed]:
    """The process failed with no word from the loader. Was a copy in use that was not meant?"""
    on_stack = suspects_on_stack(process)
    loaded, preloads = loaded_by(process), variables.entries(run.environment(process), _PRELOAD)
    needed_by: dict[str, list[str]] = {}
    for path in loaded:
        for need in binary.needs if (binary := binary_at(path)) else ():
            needed_by.setdefault(need, []).append(path)
    for winner in filter(can_be_culprit, loaded):
        load, search = _arrival(process, winner)
        if load is None or search is None:
            continue
        stem = re.escape(names.parse(winner).stem)
        is_implicated = winner in on_stack or re.search(rf"(?i)(\b|lib){stem}\b", run.last_words)
        is_forced = search.rule == _PATH or winner in preloads
        if not (is_forced or on_stack or is_implicated):
            continue
        users = needed_by.get(_soname(winner), [])
        own = {rival: user for user in users for rival in _in_run_path(winner, user)}
        if is_forced and load.asked and not own:  # dlopen heeds its caller's run path
            own = dict.fromkeys(_in_run_path(winner, search.needed_by), search.needed_by)
        if is_forced and is_implicated and not own:
            own = dict.fromkeys(_rivals(run, process, winner, search.needed_by), search.needed_by)
        for rival, user in list(own.items())[:1]:
            if is_forced or is_implicated or user in on_stack:
                why = f"The two differ, and {os.path.basename(user)} was given the first."
                using = _arrival(process, user)[0] or load
                fact = _fact(run, process, using, (winner, rival), user, why)
                yield replace(fact, weight=Weight.SUSPECT)


def _arrival(process: Outcome, path: str) -> tuple[Load | None, Search | None]:
    load = next((load for load in reversed(process.loads) if path in load.mapped), None)
    return load, load.mapped[path] if load else None


def _soname(path: str) -> str:
    binary = binary_at(path)
    return os.path.basename((binary and binary.name) or path)


def _differs(one: str, other: str) -> bool:
    """A program may unpack a library, load it and delete it. Nothing is then known of it."""
    with suppress(OSError):
        return not (os.path.samefile(one, other) or filecmp.cmp(one, other, shallow=False))
    return False


def _in_run_path(winner: str, user: str) -> list[str]:
    """Other files of the winner's name, in the folders that `user` was built to look in."""
    binary, origin = binary_at(user), os.path.dirname(user)
    entries = (binary.runpaths or binary.rpaths) if binary else ()
    folders = (e.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for e in entries)
    paths = (os.path.normpath(os.path.join(folder, _soname(winner))) for folder in folders)
    return [path for path in paths if _differs(winner, path)]


def _rivals(run: Run, process: Outcome, winner: str, user: str) -> list[str]:
    binary = binary_at(winner)
    if binary is None or names.GLIBC.fullmatch(os.path.basename(winner)):
        return []
    copies = sound_copies(_soname(winner), run.surroundings(process, [user]))
    sound = (str(copy.path) for copy in copies if binary.architecture in copy.architectures)
    others = [path for path in sound if _differs(winner, path)]
    return list(dict.fromkeys([*_in_run_path(winner, user), *others]))


def _fact(
    run: Run, process: Outcome, load: Load, copies: tuple[str, str], user: str, why: str
) -> Shadowed:
    winner, better = copies
    host, (arrival, search) = run.host(process), _arrival(process, winner)
    rule = search.rule if search else ""

    def described(path: str) -> str:
        owner = owner_of(path, run.surroundings(process))
        return f"{path}, of {owner}" if owner else path

    fact = Shadowed(host, Basis.WATCHED, winner, user=user, better=better, route="run-path")
    fact.evidence = [f"Loaded: {described(winner)}.", f"Passed over: {described(better)}.", why]
    if winner in variables.entries(host.env, _PRELOAD):
        fact.route = "preload"
    elif rule == _PATH:
        fact.route, fact.can_drop_folder = "search-path", _can_drop(process, winner, better, user)
    elif arrival and arrival is not load and arrival.asked and _in_run_path(winner, user):
        fact.route, fact.earlier = "earlier-load", top_level(next(iter(arrival.mapped)))
        fact.later = run.module_in_progress(process, user)
    else:
        fact.evidence.append(f"The first was found through {rule or 'its full path'}.")
        if not can_be_culprit(winner) and "PATH from" not in rule:
            fact.route = "default"
    return fact


def _can_drop(process: Outcome, winner: str, better: str, user: str) -> bool:
    """Whether its folder does nothing else, and the better copy is found without it."""
    folder, is_system = os.path.dirname(winner), better.startswith(("/lib", "/usr/lib"))
    # What the process has not yet loaded from there, it may need later.
    mapped = (path for load in process.loads for path in load.mapped)
    served = mapped if is_system else map(str, Path(folder).glob("*.so*"))
    stems = {names.parse(path).stem for path in served if os.path.dirname(path) == folder}
    is_found_anyway = is_system or better in _in_run_path(winner, user)
    return is_found_anyway and stems <= {names.parse(winner).stem}
