"""Which symbols and versions the libraries that were found fail to give one another."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from cudaward_doctor.binaries import BadBinary, Binary, Symbol
from cudaward_doctor.installed.names import dotted
from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.surroundings import site_of
from cudaward_doctor.loaders.dyld import Dyld
from cudaward_doctor.loaders.ldso import SYSTEM_LIBRARY
from cudaward_doctor.loaders.prediction import Prediction
from cudaward_doctor.loaders.tree import Node

PYTHON_SYMBOL = re.compile(r"_?Py")
_MOST_SIBLINGS = 64


@dataclass(frozen=True)
class Shortfall:
    """What `user` needs of `provider`, and does not get."""

    user: Node
    provider: Node | None  # None where the symbols do not say which library should have them
    versions: list[str] = field(default_factory=list)
    symbols: list[Symbol] = field(default_factory=list)

    def is_met_by(self, other: Binary) -> bool:
        assert self.user.binary
        if self.provider and self.versions and other.format == "mach-o":
            return other.compatibility >= self.user.binary.compatibility_needed[self.provider.name]
        has_versions = set(self.versions) <= set(other.versions_defined)
        return has_versions and not unmet(self.symbols, [other])


def shortfalls(load: Prediction) -> Iterator[Shortfall]:
    """Raises BadBinary if the symbols of a file that is being added cannot be read."""
    wanted: dict[Node, list[Symbol]] = {}
    for node, binary in load.found:
        if node.parent and load.model.is_system(node):
            continue
        too_old = list(_old_versions(load, node, binary))
        yield from too_old
        excused = {child.name for child in node.children if not _can_answer(load, child)}
        excused |= {each.provider.name for each in too_old if each.provider}
        undefined = binary.undefined_symbols()
        wanted[node] = [s for s in undefined if not s.weak and s.library not in excused]
    check = _in_one_namespace if load.model.format == "elf" else _by_library
    for node, lacking in check(load, wanted):
        by_library = defaultdict(list)
        for symbol in lacking:
            by_library[symbol.library].append(symbol)
        children = {child.name: child for child in node.children}
        for library, symbols in by_library.items():
            if library or not _is_excused(load, node, symbols):
                yield Shortfall(node, children.get(library or ""), symbols=symbols)


def unmet(symbols: Iterable[Symbol], binaries: Iterable[Binary]) -> list[Symbol]:
    """A definition with no version satisfies any, and a use with none takes any."""
    pending = list(symbols)
    for binary in binaries:
        if not pending:
            break
        versions = defaultdict(set)
        try:
            for symbol in binary.defined_symbols({symbol.name for symbol in pending}):
                versions[symbol.name].add(symbol.version)
        except BadBinary:
            continue  # it defines nothing that can be read
        pending = [
            symbol
            for symbol in pending
            if symbol.name not in versions
            or (symbol.version and versions[symbol.name].isdisjoint({symbol.version, None}))
        ]
    return pending


def _can_answer(load: Prediction, node: Node) -> bool:
    if not node.is_loaded or not node.binary or not node.binary.symbols:
        return False
    if load.model.format != "mach-o":
        return True
    # dyld takes exports from a trie, which we do not read; the symbol table may be stripped.
    has_table = bool(node.binary.reexports) or any(node.binary.defined_symbols())
    return has_table and not load.model.is_system(node)


def _old_versions(load: Prediction, node: Node, binary: Binary) -> Iterator[Shortfall]:
    for child in node.children:
        if not child.is_loaded or child.binary is None:
            continue
        if defined := set(child.binary.versions_defined):  # of one with none, ld.so only warns
            needed = binary.versions_needed.get(child.name, ())
            if lacking := [version for version in needed if version not in defined]:
                yield Shortfall(node, child, versions=lacking)
        required = binary.compatibility_needed.get(child.name, ())
        is_old_dyld = isinstance(load.model, Dyld) and load.model.old
        if is_old_dyld and child.binary.compatibility < required:
            yield Shortfall(node, child, versions=[f"compatibility version {dotted(required)}"])


def _in_one_namespace(
    load: Prediction, wanted: dict[Node, list[Symbol]]
) -> Iterator[tuple[Node, list[Symbol]]]:
    """ELF: any library in the process may define a symbol."""
    scope = [node.binary for node in load.model.loaded if node.binary]
    lacking = set(unmet({symbol for symbols in wanted.values() for symbol in symbols}, scope))
    # A symbol with no version may be that of any library that we lack.
    has_gaps = any(
        not node.is_loaded and not node.opened_later
        for node in load.tree.walk()
        if not SYSTEM_LIBRARY.fullmatch(node.name) and not node.leaf.startswith("libpython")
    )
    if load.model.program is None:
        lacking = {symbol for symbol in lacking if not PYTHON_SYMBOL.match(symbol.name)}
    for node, symbols in wanted.items():
        yield node, [s for s in symbols if s in lacking and (s.library or not has_gaps)]


def _by_library(
    load: Prediction, wanted: dict[Node, list[Symbol]]
) -> Iterator[tuple[Node, list[Symbol]]]:
    """Mach-O and PE: a symbol names its library. One that does not is left to the program."""
    for node, symbols in wanted.items():
        lacking = []
        for child in node.children:
            providers = [child]
            for provider in providers:
                children = load.model.first_load(provider).children
                reexported = provider.binary.reexports if provider.binary else ()
                providers += [c for c in children if c.name in reexported and c not in providers]
            if all(_can_answer(load, provider) for provider in providers):
                asked = (symbol for symbol in symbols if symbol.library == child.name)
                lacking += unmet(asked, [p.binary for p in providers if p.binary])
        yield node, lacking


def _is_excused(load: Prediction, node: Node, symbols: list[Symbol]) -> bool:
    """Whether something that is loaded before this file may define these, as far as we know."""
    assert node.path and node.binary
    if load.whole_process or load.model.subject.kind == "executable":
        return False
    folder = Path(node.path).parent
    siblings = islice(glob(folder, "*.so*"), _MOST_SIBLINGS) if site_of(folder) else ()
    if not unmet(symbols, _readable(load, siblings)):
        node.notes.append(f"relies on its package to load what defines {symbols[0].name}")
        return True
    name = os.path.basename(load.tree.path or "")
    is_python = ".cpython-" in name or ".abi3." in name or site_of(folder) is not None
    is_private = re.match(
        r"/usr/lib\w*/([\w-]+-linux-\w+/)?(?![\w-]+-linux-)[^/]+/", load.shown(load.tree.path)
    )
    if not is_python and (is_private or not name.startswith("lib")):
        node.notes.append(f"is a plug-in: its program must define {symbols[0].name}")
        return True
    return False


def _readable(load: Prediction, files: Iterable[Path]) -> Iterator[Binary]:
    for file in files:
        if os.access(file, os.R_OK) and (binary := load.model.examine(str(file))[0]):
            yield binary
