"""What the three loaders share: try each candidate in turn, then do the same for its needs.

A subclass says which candidates a name has, in order, and which faults end a search.
Unlike a real loader, the model goes on past a failure, so that all of them are found at once.
"""

import errno
import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import ClassVar

from cudaward_doctor.binaries import BadBinary, Binary, read_binary
from cudaward_doctor.loaders.machine import NATIVE_FORMAT, Machine
from cudaward_doctor.loaders.tree import Candidate, Fault, Node

_FORMATS = {"elf": "Linux (ELF)", "mach-o": "macOS (Mach-O)", "pe": "Windows (PE)"}
_PYTHON = re.compile(r"libpython\d[\w.]*|python\d+t?\.dll|Python\d?", re.IGNORECASE)
# Far beyond any real program; they bound the work that a junk file can ask for.
_MOST_ATTEMPTS, _MOST_SHADOWED, _DEEPEST = 10_000, 200, 100


class Model(ABC):
    kind: ClassVar[str]
    format: ClassVar[str]
    variable: ClassVar[str]
    breadth_first: ClassVar[bool] = False

    def __init__(self, machine: Machine, subject: Binary, program: Binary | None) -> None:
        self.machine, self.subject, self.program = machine, subject, program
        self.architecture = (program or subject).architecture
        # A file for another system, and no root: that system's folders cannot be seen.
        self.blind = not machine.root and self.format != NATIVE_FORMAT
        self.stripped = ""  # why the loader ignores its variables, if it does
        self.added_folders: list[str] = []  # that the file's package has on the search
        self.loaded: list[Node] = []
        self._by_name: dict[str, Node] = {}
        self._by_file: dict[tuple[int, int], Node] = {}
        self._attempts_left = _MOST_ATTEMPTS

    @abstractmethod
    def candidates(self, name: str, requester: Node) -> Iterator[Candidate]: ...

    @abstractmethod
    def aliases(self, node: Node) -> list[str]:
        """The names that this library answers to once it is loaded."""

    @abstractmethod
    def describe(self) -> str: ...

    def passes_over(self, fault: Fault, binary: Binary | None) -> bool:
        """Whether the search goes on after a file with this fault."""
        return fault.sign == "architecture" and bool(binary and binary.format == self.format)

    def key(self, name: str) -> str:
        return name

    def is_system(self, node: Node) -> bool:
        return False

    def preloads(self) -> list[str]:
        return []

    def dlopen_candidates(self, name: str, requester: Node) -> Iterator[Candidate]:
        return self.candidates(name, requester)

    def run_path_flaws(self, node: Node) -> dict[str, tuple[str, str]]:
        """By entry: what is wrong with it, and the folder that was probably meant."""
        return {}

    def open(self, path: str, rule: str) -> Node:
        """Adds a file to the process by its path, without its needs."""
        binary, fault = self.examine(path, as_program=True)
        node = Node(path, None, path, rule, "refused" if fault else "found", binary, fault)
        if not fault:
            self._register(node)
        return node

    def expand(self, top: Node) -> None:
        pending = deque([top])
        while pending:
            node = pending.popleft()
            if node.state != "found" or not node.binary or (node.parent and self.is_system(node)):
                continue
            if sum(1 for _ in node.lineage()) > _DEEPEST:
                node.notes.append("its needs lie too deep to follow")
                continue
            flaws = self.run_path_flaws(node).items()
            node.notes += [f"bad run path {entry}: {why}" for entry, (why, _) in flaws]
            node.children = [self.find(name, node) for name in dict.fromkeys(node.binary.needs)]
            if self.breadth_first:
                pending.extend(node.children)
            else:
                pending.extendleft(reversed(node.children))

    def find(self, name: str, requester: Node, opened_later: bool = False) -> Node:
        node = Node(name, requester, opened_later=opened_later)
        if earlier := self._by_name.get(self.key(name)):
            how = "" if earlier.parent else f": {earlier.rule}"
            return _shared(node, earlier, f"already loaded{how}")
        self._search(node, requester)
        is_optional = requester.binary and name in requester.binary.optional
        if is_optional and node.state in ("missing", "refused"):
            node.state, node.fault = "absent", None
            node.rule = "delay-loaded" if self.format == "pe" else "weak link"
        return node

    def _search(self, node: Node, requester: Node) -> None:
        abandoned, seen = None, set()
        candidates = self.dlopen_candidates if node.opened_later else self.candidates
        for candidate in candidates(node.name, requester):
            self._attempts_left -= 1
            if self._attempts_left < 0:
                node.state, node.rule = "unknown", "too many paths to try"
                return
            path, rule = candidate.path, candidate.rule
            if candidate.assumed:
                node.state, node.rule = "assumed", rule
                return
            if candidate.ignored:
                node.attempts.append(candidate)
            if candidate.ignored or rule == abandoned or path in seen:
                continue
            seen.add(path)
            try:
                if earlier := self._by_file.get(self.identity(path)):
                    self._by_name.setdefault(self.key(node.name), earlier)
                    _shared(node, earlier, rule)
                    return
                binary, fault = self.examine(path)
            except OSError as error:
                node.attempts.append(self._unopened(candidate, error))
                if error.errno == errno.ELOOP and self.format == "elf":
                    abandoned = rule  # ld.so gives up the rest of each list that leads here
                    seen.remove(path)
                continue
            if fault and self.passes_over(fault, binary):
                node.attempts.append(replace(candidate, fault=fault))
                continue
            node.path, node.rule, node.binary, node.fault = path, rule, binary, fault
            node.state = "refused" if fault else "found"
            if not fault:
                self._register(node)
            if rule == self.variable:
                node.notes += [f"hides {x.path} [{x.rule}]" for _, x in self.shadowed_by(node)]
            return
        node.rule = "every rule missed" if node.attempts else "nowhere to look"
        if self.program is None and _PYTHON.fullmatch(node.leaf):
            node.state, node.rule = "assumed", "part of the interpreter"

    def shadowed_by(self, node: Node) -> Iterator[tuple[Binary, Candidate]]:
        """The sound files of this name that the search reaches, but for the one that was taken."""
        assert node.parent and node.path
        seen = {self.identity(node.path)}
        for candidate in islice(self.candidates(node.name, node.parent), _MOST_SHADOWED):
            with suppress(OSError):
                if not candidate.ignored and (file := self.identity(candidate.path)) not in seen:
                    seen.add(file)
                    binary, fault = self.examine(candidate.path)
                    if binary and not fault:
                        yield binary, candidate

    def first_load(self, node: Node) -> Node:
        """The node that brought this one's file into the process."""
        return self._by_file.get(self.identity(node.path), node) if node.path else node

    def identity(self, path: str) -> tuple[int, int]:
        status = os.stat(self.machine.openable(path))
        return status.st_dev, status.st_ino

    def _unopened(self, candidate: Candidate, error: OSError) -> Candidate:
        folder, leaf = os.path.split(candidate.path)
        link = os.path.join(self.machine.real(folder), leaf)
        if isinstance(error, PermissionError):
            if not os.path.lexists(link):
                return replace(candidate, absence="its folder may not be entered")
            return replace(candidate, fault=Fault(None, "may not be read by this user"))
        if os.path.islink(link):
            target = "a loop" if error.errno == errno.ELOOP else "not there"
            reason = f"is a link to {os.readlink(link)}, which is {target}"
            return replace(candidate, fault=Fault(None, reason))
        return candidate

    def examine(self, path: str, as_program: bool = False) -> tuple[Binary | None, Fault | None]:
        """The file, and why this process cannot load it. Raises OSError."""
        try:
            binary = read_binary(self.machine.openable(path), self.architecture)
        except BadBinary as bad:
            return None, Fault("corrupt", bad.reason)
        except IsADirectoryError:
            return None, Fault("corrupt", "is a folder")
        return binary, self._fault_of(binary, as_program)

    def _fault_of(self, binary: Binary, as_program: bool) -> Fault | None:
        if binary.format != self.format:
            reason = f"is built for {_FORMATS[binary.format]}, not {_FORMATS[self.format]}"
            return Fault("architecture", reason)
        if binary.architecture != self.architecture:
            reason = f"is built for {' and '.join(binary.architectures)}, not {self.architecture}"
            return Fault("architecture", reason)
        if binary.truncated:
            reason = f"is truncated: it has {binary.size:,} bytes of {binary.expected_size:,}"
            return Fault("corrupt", reason)
        if binary.kind == "object":
            return Fault("corrupt", "is an object file, not a library")
        if binary.kind != "library" and not as_program and self.format != "pe":
            what = "a program" if binary.kind == "executable" else "a bundle"
            return Fault("not-a-library", f"is {what}, not a library")
        return None

    def _register(self, node: Node) -> None:
        assert node.path
        self.loaded.append(node)
        self._by_file.setdefault(self.identity(node.path), node)
        for alias in self.aliases(node):
            self._by_name.setdefault(self.key(alias), node)

    def search_path(self, variable: str | None = None) -> list[str]:
        value = self.machine.env.get(variable or self.variable)
        return value.split(":") if value else []

    def folder(self, entry: str) -> str:
        """The local path of an entry of the search variable."""
        return self.machine.local(entry)


def _shared(node: Node, earlier: Node, rule: str) -> Node:
    node.path, node.binary, node.state, node.rule = earlier.path, earlier.binary, "shared", rule
    return node
