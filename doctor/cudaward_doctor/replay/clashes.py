"""Two libraries define the same symbols, and the later one is given the earlier one's code."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.facts import Basis, Clash, Weight
from cudaward_doctor.installed.surroundings import read_text
from cudaward_doctor.replay.files import dependencies, exports
from cudaward_doctor.replay.run import (
    Run,
    extension_module,
    loaded_by,
    suspects_on_stack,
    top_level,
)
from cudaward_doctor.watch.records import Outcome, can_be_culprit

# What the linker and the C++ standard library put into everything.
_COMMONPLACE = re.compile(
    r"_(init|fini|end|edata|etext)$|__(bss_\w+|end__|cxa_\w+|gnu_\w+)$|_Z(n[wa]|d[la])"
    r"|_Z(T[VISTC]|GV|Z|Th\w+?_)*N?K?(St|S[absiod]|9__gnu_cxx|10__cxxabiv1)"
)
# Inline functions are weak, and two libraries share a few without harm.
_FEWEST_WEAK = 100
_SMALLEST_SHARE = 0.1  # of the largest clash
_MOST_VICTIMS = 3
_EXAMPLES = 3


def suspects(run: Run, process: Outcome) -> Iterator[Clash]:
    on_stack = suspects_on_stack(process)
    newest = (path for load in reversed(process.loads) if load.asked for path in load.mapped)
    latest = [*on_stack, process.being_loaded] if on_stack else list(newest)
    victims = dict.fromkeys(path for path in latest if path and can_be_culprit(path))
    for victim in list(victims)[:_MOST_VICTIMS]:
        if clash := _clash(process, victim, has_stack=bool(on_stack)):
            yield _fact(run, process, victim, *clash)
            return


def _clash(process: Outcome, victim: str, *, has_stack: bool) -> tuple[str, list[str]] | None:
    """The first library that captures a good share of the victim's symbols, and those symbols."""
    loaded = loaded_by(process)
    before = loaded[: loaded.index(victim)] if victim in loaded else []
    earlier = [path for path in process.global_scope if path in before and can_be_culprit(path)]
    if not earlier:
        return None
    company = (load.mapped for load in process.loads if load.asked and victim in load.mapped)
    relatives = set(dependencies(victim, loaded)).union(*company)
    symbols = (each for each in exports(victim) if not _COMMONPLACE.match(each.name))
    own = {symbol.name: symbol for symbol in symbols if symbol.name != symbol.version}
    captured: dict[str, list[str]] = {}
    for path in earlier:
        # The first definition in the global scope wins, unless its version is another's.
        shared = {
            symbol.name: own[symbol.name]
            for symbol in exports(path, own)
            if symbol.version in (None, own[symbol.name].version) or not own[symbol.name].version
        }
        strong = [name for name, symbol in shared.items() if not symbol.weak]
        if path not in relatives and (strong or (has_stack and len(shared) >= _FEWEST_WEAK)):
            captured[path] = list(dict.fromkeys([*sorted(strong, key=len), *shared]))
        own = {name: symbol for name, symbol in own.items() if name not in shared}
    most = max(map(len, captured.values()), default=0)
    on_stack = {frame.library for frame in process.stacks.native_stack}
    parties = [path for path in captured if path in on_stack]
    parties += [path for path in captured if len(captured[path]) >= most * _SMALLEST_SHARE]
    return (parties[0], captured[parties[0]]) if parties else None


def _fact(run: Run, process: Outcome, victim: str, captor: str, symbols: list[str]) -> Clash:
    fact = Clash(run.host(process), Basis.WATCHED, captor, victim=victim, symbols=symbols)
    more = ", and more." if len(symbols) > _EXAMPLES else "."
    fact.weight = Weight.SUSPECT
    fact.evidence = [
        f"{captor} was loaded first, into the global scope.",
        f"{victim} defines the same symbols: {', '.join(symbols[:_EXAMPLES])}{more}",
    ]
    later, earlier = run.module_in_progress(process, victim), top_level(captor)
    if module := extension_module(process, captor):
        fact.earlier = module.name
    else:
        is_package = os.path.isdir(f"{earlier.folder}/{earlier.name}")
        fact.earlier = earlier.name if is_package else _module_naming(captor)
    if later and later.name == fact.earlier:  # one package loads both
        fact.earlier, later = os.path.basename(captor), None
    return replace(fact, later=later)


def _module_naming(library: str) -> str | None:
    """The one module beside a library that has its name in it, as one that uses ctypes does."""
    file = Path(library)
    modules = [each.stem for each in file.parent.glob("*.py") if file.name in read_text(each)]
    return top_level(str(file.with_name(modules[0]))).name if len(modules) == 1 else None
