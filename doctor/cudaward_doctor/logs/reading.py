"""One pass over a log, keeping a bounded record of all that is known."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import BinaryIO

from cudaward_doctor.cause import SIGNS
from cudaward_doctor.causes import all_causes
from cudaward_doctor.logs import messages, stacks, traces
from cudaward_doctor.logs.messages import Message
from cudaward_doctor.logs.phrases import Hit, Phrase, Sieve, spellings, wordings
from cudaward_doctor.logs.text import Window, windows
from cudaward_doctor.logs.traits import SETTLED_ONCE_SEEN, TRAITS

Key = str | int | Message  # a trait, a detail or a signal; a sign's number; a loader's message

_MOST_KEPT = 200  # of each
_LONGEST_LISTING = 4000
_LOG_END = 1 << 16  # characters
_LONG_LISTING = re.compile(r"[-l][-rwx]{9}|\S+ (\(.*\) )?[-=]> (?!not)")
_BARE_LISTING = re.compile(r"(\S+\.(so|dylib|dll|a)[.\d@*]*( +|$))+")
_LISTER = re.compile(
    r"(?:^|\n|[$#%>!] ?)(?:sudo )?(ls|find|locate|mdfind|where|dir) "
    r"(?!library=|path )[-/~.$\w][^\n]{0,200}\n"
)
_AFTER_BLANK_LINE = re.compile(r"\n\n/\S*$")


class Hits:
    """One for each set of names; past the limit, the oldest make way, apart from the very first."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, ...], Hit] = {}
        self.last_position = -1

    def add(self, hit: Hit) -> None:
        key = (hit.in_source_code, hit.is_prose, *hit.fields.items())
        if key not in self._kept or hit.position < self._kept[key].position:
            self._kept[key] = hit
        if len(self._kept) > _MOST_KEPT:
            del self._kept[list(self._kept)[_MOST_KEPT // 2]]
        self.last_position = max(self.last_position, hit.position)

    def __iter__(self) -> Iterator[Hit]:
        return iter(sorted(self._kept.values(), key=lambda hit: hit.position))

    def __bool__(self) -> bool:
        return bool(self._kept)


@dataclass
class Reading:
    hits: dict[Key, Hits] = field(default_factory=lambda: defaultdict(Hits))
    native_stack: list[stacks.Frame] = field(default_factory=list)
    python_stack: list[str] = field(default_factory=list)
    trace: traces.Trace | None = None
    ends: str = ""  # the text of a short log; the start and the end of a long one
    length: int = 0

    @property
    def signal(self) -> str | None:
        return next((name for name in messages.SIGNALS if self.hits[name]), None)

    def said(self, key: Key) -> list[Hit]:
        """But for those in source code that a traceback quotes."""
        return [hit for hit in self.hits.get(key, ()) if not hit.in_source_code]

    def values(self, key: Key, name: str) -> list[str]:
        return [hit.fields[name] for hit in self.hits[key] if name in hit.fields]

    def lines(self, key: Key) -> list[str]:
        return [hit.line for hit in self.hits[key]][:1]


def read(stream: BinaryIO, *, with_prose: bool = True) -> Reading:
    reading = Reading()
    for window in windows(stream):
        stopped_before = reading.hits["stopped"].last_position
        _match(window, reading, with_prose and (window.offset == 0 or window.is_last))
        has_stopped = reading.hits["stopped"].last_position > stopped_before
        if has_stopped or (window.is_last and not reading.native_stack):
            reading.native_stack = stacks.native_stack(window.text) or reading.native_stack
            reading.python_stack = stacks.python_stack(window.text) or reading.python_stack
        head = _LOG_END * (window.offset == 0)
        reading.ends += window.text[:head]
        if window.is_last:
            reading.ends += window.text[max(head, len(window.text) - _LOG_END) :]
            reading.trace = traces.read(Window(window.text, window.offset, range(len(window.text))))
            reading.length = window.offset + len(window.text)
    return reading


@cache
def _keys() -> dict[Phrase, list[Key]]:
    """What each phrase stands for."""
    all_causes()  # which list their signs
    tables: list[Iterable[tuple[Key, str]]] = [
        enumerate(sign.phrases for sign in SIGNS),
        ((each, each.phrases) for each in (*messages.NOT_FOUND, *messages.UNRESOLVED)),
        *(each.items() for each in (TRAITS, messages.DETAILS, messages.SIGNALS)),
        [("status", messages.STATUS), ("harmless", messages.HARMLESS)],
    ]
    keys: dict[Phrase, list[Key]] = {}
    for key, templates in (row for table in tables for row in table):
        for phrase in spellings(templates):
            keys.setdefault(phrase, []).append(key)
    return keys


@cache
def _sieve() -> Sieve:
    return Sieve(_keys())


def _match(window: Window, reading: Reading, with_prose: bool) -> None:
    keys, passing = _keys(), _sieve().passing(window)
    present = [phrase for phrase in keys if phrase in passing]
    harmless = [phrase for phrase in present if "harmless" in keys[phrase]]
    wanted = [(phrase, key) for phrase in present for key in keys[phrase] if key != "harmless"]
    if with_prose:
        prose: list[tuple[Key, str]] = [*enumerate(sign.prose for sign in SIGNS)]
        prose.append(("not-found", messages.NOT_FOUND_IN_PROSE))
        wanted += [(wording, key) for key, sources in prose for wording in wordings(sources)]
    for phrase, key in wanted:
        if key in SETTLED_ONCE_SEEN and reading.hits[key]:
            continue
        for hit in phrase.hits(window):
            if not any(mask.covers(window, hit) for mask in harmless):
                for each in _meanings(key, hit, window):
                    reading.hits[each].add(hit)


def _meanings(key: Key, hit: Hit, window: Window) -> list[Key]:
    if key == "status":
        return [i for i, sign in enumerate(SIGNS) if hit.fields["n"] in map(str, sign.statuses)]
    if key in messages.SIGNALS:
        return [key, "crashed", "stopped"]
    if key == "file" and _is_listing(hit, window):
        return [key, "listed"]
    return [key, "stopped"] if key == "interrupted" else [key]


def _is_listing(hit: Hit, window: Window) -> bool:
    """Whether `ls`, `find` or `ldconfig -p` wrote this line. A wrapped message can look alike."""
    if _LONG_LISTING.match(hit.line):
        return True
    at = hit.position - window.offset
    before, after = window.text[max(0, at - _LONGEST_LISTING) : at], window.text[at : at + 80]
    listers = list(_LISTER.finditer(before))
    if not listers:
        return bool(_AFTER_BLANK_LINE.search(before) and _BARE_LISTING.fullmatch(hit.line))
    return not re.search(r": |:\n\S*$", before[listers[-1].end() :]) and ":" not in after.split()[0]
