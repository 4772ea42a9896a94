"""Files that lack symbols or versions which others need, and whether another copy has them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, takewhile
from operator import eq
from pathlib import Path

from cudaward_doctor.binaries import BadBinary
from cudaward_doctor.facts import Basis, Fact, Observed, Shadowed, Unresolved
from cudaward_doctor.installed.copies import sound_copies
from cudaward_doctor.installed.names import GLIBC, numbers
from cudaward_doctor.loaders.ldso import SYSTEM_LIBRARY
from cudaward_doctor.loaders.prediction import Prediction
from cudaward_doctor.loaders.symbols import PYTHON_SYMBOL, Shortfall, shortfalls
from cudaward_doctor.loaders.tree import Node, a_few

_MOST_EXPLAINED, _EXPORTS_SAMPLED = 24, 5000
_CXX11_ABI = "Its name shows the C++11 ABI: check _GLIBCXX_USE_CXX11_ABI on both sides."


def facts(load: Prediction) -> Iterator[Fact]:
    try:
        for shortfall in islice(shortfalls(load), _MOST_EXPLAINED):
            yield _fact(load, shortfall)
    except BadBinary as bad:
        fields = {"reason": bad.reason}
        yield Observed(load.host, Basis.PREDICTED, str(bad.path), sign="corrupt", fields=fields)


def _fact(load: Prediction, shortfall: Shortfall) -> Fact:
    user, lack = shortfall.user, _lack(shortfall)
    suspects = [shortfall.provider] if shortfall.provider else _suspects(user)
    for suspect in suspects:
        if shadowed := _better_copy(load, shortfall, suspect):
            suspect.notes.append(f"LACKS {lack}, which {user.leaf} needs")
            return shadowed
    symbols = [symbol.name for symbol in shortfall.symbols]
    fact = Unresolved(
        load.host, Basis.PREDICTED, user=user.path, symbols=symbols, versions=shortfall.versions
    )
    if (provider := shortfall.provider or _likeliest(shortfall, suspects)) is None:
        user.notes.append(f"UNDEFINED: {lack}")
        return replace(fact, evidence=[load.provenance(user), f"It needs {lack}."])
    assert provider.binary
    provider.notes.append(f"LACKS {lack}, which {user.leaf} needs")
    fact.library, fact.soname = provider.path, provider.binary.name
    fact.evidence = _evidence(load, shortfall, provider)
    if not shortfall.provider:
        fact.evidence.append(f"No loaded library has it; {provider.leaf} is a guess at its home.")
    if any("cxx11" in symbol for symbol in symbols):
        fact.evidence.append(_CXX11_ABI)
    if GLIBC.fullmatch(provider.name):  # that cannot be swapped under a program, but its user can
        reason = "needs a newer glibc than this"
        copy = load.observe("newer-system", user, *fact.evidence, reason=reason)
        return copy if load.with_hidden_copy(copy, user).better else fact
    if SYSTEM_LIBRARY.fullmatch(provider.name):
        fact.newer = _copy_on_disk(load, shortfall, provider)
    return fact


def _suspects(user: Node) -> list[Node]:
    loaded = (child for child in user.children if child.binary and not child.fault)
    return [child for child in loaded if not SYSTEM_LIBRARY.fullmatch(child.name)]


def _likeliest(shortfall: Shortfall, suspects: list[Node]) -> Node | None:
    """The one whose exports are named most like what is missing."""
    name = shortfall.symbols[0].name

    def likeness(node: Node) -> int:
        assert node.binary
        exports = islice(node.binary.defined_symbols(), _EXPORTS_SAMPLED)
        return max((len([*takewhile(bool, map(eq, name, s.name))]) for s in exports), default=0)

    if PYTHON_SYMBOL.match(name) or not suspects:
        return None
    return max(suspects, key=likeness) if len(suspects) > 1 else suspects[0]


def _lack(shortfall: Shortfall) -> str:
    versions = sorted(shortfall.versions, key=numbers, reverse=True)
    return a_few(versions or [symbol.name for symbol in shortfall.symbols])


def _evidence(load: Prediction, shortfall: Shortfall, provider: Node) -> list[str]:
    assert provider.binary
    lines = [
        f"{load.shown(shortfall.user.path)} needs {_lack(shortfall)}.",
        load.provenance(provider),
    ]
    if shortfall.versions and provider.binary.versions_defined:
        family = shortfall.versions[0].partition("_")[0]
        kin = [name for name in provider.binary.versions_defined if name.startswith(family)]
        lines.append(f"Its newest is {max(kin or provider.binary.versions_defined, key=numbers)}.")
    return lines


def _better_copy(load: Prediction, shortfall: Shortfall, provider: Node) -> Shadowed | None:
    hidden = load.model.shadowed_by(provider)
    better = next((each.path for binary, each in hidden if shortfall.is_met_by(binary)), None)
    is_reached = better is not None
    if better is None and not SYSTEM_LIBRARY.fullmatch(provider.name):
        better = _copy_on_disk(load, shortfall, provider)
    if better is None:
        return None
    is_too_late = is_reached and not _would_be_chosen(load, provider)
    return Shadowed(
        load.host,
        Basis.PREDICTED,
        provider.path,
        user=shortfall.user.path or "",
        better=better,
        route="earlier-load" if is_too_late else load.route(provider),
        can_drop_folder=is_reached and load.serves_nothing_else(provider),
        evidence=[
            *_evidence(load, shortfall, provider),
            f"{load.shown(better)} has what it lacks.",
        ],
    )


def _copy_on_disk(load: Prediction, shortfall: Shortfall, provider: Node) -> str | None:
    """A sound file of the provider's name that has what it lacks."""
    near = (Path(provider.parent.path),) if provider.parent and provider.parent.path else ()
    for copy in sound_copies(provider.leaf, replace(load.disk, near=load.disk.near + near)):
        binary, fault = load.model.examine(str(copy.path))
        if binary and not fault and shortfall.is_met_by(binary):
            return str(copy.path)
    return None


def _would_be_chosen(load: Prediction, node: Node) -> bool:
    """Whether this file would win too if no other library had asked for it."""
    assert node.parent and node.path
    first = load.model.first_load(node)
    if node.state == "found" or (first.parent and first.rule == load.model.variable):
        return True
    if first.rule == "a preload" or list(first.lineage())[-1].rule == "the program":
        return True
    for candidate in load.model.candidates(node.name, node.parent):
        if not candidate.ignored and load.model.machine.is_file(candidate.path):
            return load.model.identity(candidate.path) == load.model.identity(node.path)
    return False
