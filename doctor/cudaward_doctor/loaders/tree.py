"""The dependency tree, and its drawing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from cudaward_doctor.binaries import Binary
from cudaward_doctor.facts import SignName
from cudaward_proto.text import printable

State = Literal[
    "found",
    "shared",  # in the process already; its children are drawn where it first appears
    "assumed",  # part of a system whose files cannot be seen from here
    "unknown",  # not found, but it may well be on the machine that the file is for
    "absent",  # not found, and the file loads without it
    "missing",
    "refused",  # found, and the load fails on it
]
_ABSENT = "no such file"
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Fault:
    sign: SignName | None  # None for a file that the loader cannot even open
    reason: str  # continues a sentence that starts with the file's name


@dataclass(frozen=True)
class Candidate:
    """A place where the loader may look for a library."""

    path: str  # local
    rule: str
    ignored: str = ""  # why the loader does not look there, though a user may expect it to
    assumed: bool = False  # the system has it, though no file shows it
    fault: Fault | None = None  # of the file there, for which it is passed over
    absence: str = _ABSENT  # why no file is seen there

    @property
    def outcome(self) -> str:
        return self.ignored or (f"it {self.fault.reason}" if self.fault else self.absence)


@dataclass(eq=False)
class Node:
    name: str  # as it is asked for
    parent: Node | None = field(default=None, repr=False)
    path: str | None = None
    rule: str = ""
    state: State = "missing"
    binary: Binary | None = field(default=None, repr=False)
    fault: Fault | None = None
    opened_later: bool = False  # by the parent's own code, and not by the loader
    attempts: list[Candidate] = field(default_factory=list)  # those passed over
    notes: list[str] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)

    @property
    def leaf(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def is_loaded(self) -> bool:
        return self.state in ("found", "shared")

    def lineage(self) -> Iterator[Node]:
        """This node, then each that led to it."""
        node: Node | None = self
        while node:
            yield node
            node = node.parent

    def walk(self) -> Iterator[Node]:
        """Breadth first."""
        nodes = [self]
        for node in nodes:
            nodes += node.children
            yield node

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "path": self.path,
            "state": self.state,
            "rule": self.rule,
            "fault": self.fault and self.fault.reason,
            "tried": [
                {"path": attempt.path, "rule": attempt.rule, "outcome": attempt.outcome}
                for attempt in self.attempts
            ],
            "notes": self.notes,
            "children": [child.to_dict() for child in self.children],
        }


def draw(tree: Node, verbose: bool = False) -> list[str]:
    """`verbose` adds the libraries met before, and every path that was tried."""
    return [printable(line) for line in _lines(tree, verbose, "", "")]


def _lines(node: Node, verbose: bool, branch: str, indent: str) -> Iterator[str]:
    children = node.children if verbose else _condensed(node)
    yield branch + _headline(node)
    margin = indent + ("│   " if children else "    ")
    if node.fault:
        yield f"{margin}REFUSED: it {node.fault.reason}"
    yield from (margin + line for line in [*_attempts(node, verbose), *node.notes])
    for child in children:
        fork, below = ("└── ", "    ") if child is children[-1] else ("├── ", "│   ")
        yield from _lines(child, verbose, indent + fork, indent + below)


def _condensed(node: Node) -> list[Node]:
    """Libraries of the system share a line, and those met before get none."""
    assumed = [child for child in node.children if child.state == "assumed"]
    children = [
        child
        for child in node.children
        if child.state not in ("assumed", "shared")
        or (child.state == "shared" and (child.notes or not node.parent))
    ]
    for rule in dict.fromkeys(child.rule for child in assumed):
        names = a_few([child.leaf for child in assumed if child.rule == rule])
        children.append(Node(names, node, rule=rule, state="assumed"))
    return children


def a_few(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _headline(node: Node) -> str:
    if node.parent is None:
        return f"{node.path}  [{node.rule}]"
    target = node.path or {"missing": "NOT FOUND", "absent": "not found"}.get(node.state)
    return f"{node.name}{f' => {target}' if target else ''}  [{node.rule}]"


def _attempts(node: Node, verbose: bool) -> Iterator[str]:
    for rule, group in groupby(node.attempts, lambda attempt: attempt.rule):
        attempts = list(group)
        plain = [attempt for attempt in attempts if attempt.outcome == _ABSENT]
        if node.state == "missing" and len(plain) > 2 and not verbose:
            yield f"tried {len(plain)} folders [{rule}]: {_ABSENT}"
            attempts = [attempt for attempt in attempts if attempt.outcome != _ABSENT]
        for attempt in attempts:
            if verbose or attempt.fault or node.state == "missing":
                verb = "ignored" if attempt.ignored else "tried"
                yield f"{verb} {attempt.path} [{rule}]: {attempt.outcome}"
