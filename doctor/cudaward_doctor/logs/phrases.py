"""Find a program's fixed words in a log, however they were wrapped.

A template is literal text. Case, white space, quotes and underscores do not count. It may hold:

    <a|b|>     one of these
    ~          up to 40 characters; `...` is up to 200, and `......` up to 1,500
    ^ and $    the start and the end of a line
    {lib} {by} a library's name or path: the culprit, and the one that wanted it
    {n} {m} {k}  a number or a version
    {word} {other}  a symbol or any other name
    {file}     last only: the library's name that begins where the template does
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice, product

from cudaward_doctor.logs.text import Window, squeeze

_MOST_HITS = 40  # from each end of a window
_CONTEXT = 80
_LOG_END = 1 << 15  # characters
_LONGEST_NAME = 400
_DISTINCT_START = 8  # characters, which no name holds by chance
_MARGIN = 160  # of a line, on each side of the words

_ALTERNATIVES = re.compile(r"<([^<>]*\|[^<>]*)>")
_TOKEN = re.compile(r"(\{\w+\}|\.{6}|\.{3}|~)")
_NUMBER = r"-?\d{1,12}(?:\.\d{1,6}){0,3}"
_GAPS = {"~": ".{0,40}?", "...": ".{0,200}?", "......": ".{0,1500}?"}
_SPANS = {**_GAPS, "{n}": _NUMBER, "{m}": _NUMBER, "{k}": _NUMBER}
_SUFFIX = "|".join("\n?".join(suffix) for suffix in ("so", "dylib", "dll", "DLL", "pyd"))
# A line break continues a number only if what follows cannot be a time, a date or a pid.
_DIGITS = r"\d(?:\d|\n(?=\d{1,2}\b(?![-/:]\d)))*"
_VERSION = rf"(?:\n?\.\n?{_DIGITS})*"
_LIBRARY_AHEAD = re.compile(
    rf"(?:[A-Z]:\\[^'\"\n:]*\\)?[^ '\"`]*?\.\n?(?:{_SUFFIX})(?![a-z]){_VERSION}"
)
_FRAMEWORK = re.compile(r"[^ ]*?/(\w+)\.framework/(?:Versions/[\w.]+/)?\1")
_NUMBER_AHEAD = re.compile(rf"-?{_DIGITS}{_VERSION}")
_WORD_AHEAD = re.compile(r"[^\s'\"`,;()]*(?:\n[^\s'\"`,;():]+(?![\w:]))?")
_NAME_BEHIND = re.compile(r"(?:[\\/]:[A-Z](?!\w)|[^ '\"`(\[:=,*])*")  # reads reversed text
_LEAD_IN = re.compile(
    r"^[\s'\"`*]*(?:<[-\w\n ]+>\s*|[\da-f\n]{8,}\s*\"\s*)?"
)  # a UUID or a pointer
_LIBRARY = re.compile(r"(?!.*: ).*[\w+]\.(?:so|dylib|dll|pyd)(?:\.\d+)*", re.I)
_SOURCE_CODE = re.compile(r"(?:(?:raise|assert|except) [^\n]*\s*|^(?:-+> )?\d+ [^\n]*)[\"']", re.M)
_CODE_JUST_BEFORE = re.compile(r"(?:raise \w+\(\s*f?\"|\btest_\w*)\Z")
# Before a complaint that is only a condition, a line of code, or the reason to skip a test.
_UNSAID = re.compile(r"(if|when|unless|(print|\.warn|\.error|\.info)\(f?|skipped.{0,60}|reason=)$")


@dataclass(frozen=True)
class Hit:
    fields: dict[str, str]
    position: int  # in the whole log
    line: str
    span: range = range(0)  # in the window's squeezed text
    in_source_code: bool = False  # a traceback shows these words, but nothing has said them
    is_prose: bool = False


def is_library(name: str) -> bool:
    return bool(_LIBRARY.fullmatch(name))


def library_ahead(text: str) -> str | None:
    found = _LIBRARY_AHEAD.match(text)
    return found[0].replace("\n", "") if found else None


class Phrase:
    """One spelling of a template."""

    def __init__(self, template: str) -> None:
        self._starts_line, self._ends_line = template[0] == "^", template[-1] == "$"
        parts = _TOKEN.split(template.removeprefix("^").removesuffix("$"))
        self._leading = "" if parts[0] else parts[1].strip("{}")
        parts = parts[2:] if self._leading else parts
        self._literals = [squeeze(part) for part in parts[::2]]
        self._tokens = parts[1::2]
        self.anchor = max(self._literals, key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        source = re.escape(self._literals[0])
        # A traceback quotes the start of a message before it gives the whole, which is the match.
        letter = f"(?:(?!{source}).)" if len(self._literals[0]) >= _DISTINCT_START else "."
        for token, literal in zip(self._tokens, self._literals[1:], strict=True):
            name = f"{letter}{{1,{_LONGEST_NAME}}}?" if literal else ""
            source += f"({_SPANS.get(token, name)}){re.escape(literal)}"
        return re.compile(source)

    def hits(self, window: Window, most: int = _MOST_HITS) -> Iterator[Hit]:
        """Of those that repeat with the same words around them, only the last."""
        text = window.squeezed
        if not all(map(window.has, (self.anchor, *self._literals))):
            return
        distinct = {
            hash(text[max(0, found.start() - _CONTEXT) : found.end() + _CONTEXT]): found.start()
            for found in self.pattern.finditer(text)
        }
        starts = sorted(distinct.values())
        for start in dict.fromkeys(starts[:most] + starts[-most:]):
            if (found := self.pattern.match(text, start)) and (hit := self._hit(window, found)):
                yield hit

    def covers(self, window: Window, hit: Hit) -> bool:
        around = max(0, hit.span.start - 2 * _LONGEST_NAME), hit.span.stop + 2 * _LONGEST_NAME
        return any(
            found.start() < hit.span.stop and hit.span.start < found.end()
            for found in self.pattern.finditer(window.squeezed, *around)
        )

    def _hit(self, window: Window, found: re.Match[str]) -> Hit | None:
        text = window.text
        start, stop = window.locate(found.start()), window.locate(found.end() - 1) + 1
        before, after = text[max(0, start - _LONGEST_NAME) : start], text[stop : stop + _MARGIN]
        head, tail = before.rpartition("\n")[2], after.partition("\n")[0]
        if (
            start not in window.own
            or (self._starts_line and squeeze(head))
            or (self._ends_line and squeeze(tail))
        ):
            return None
        fields = {self._leading: _name_behind(before)} if self._leading else {}
        for group, token in enumerate(self._tokens, 1):
            if token[0] == "{":
                name = token.strip("{}")
                first = start if name == "file" else window.locate(found.start(group) - 1) + 1
                is_closed = bool(self._literals[group])
                last = window.locate(found.end(group)) if is_closed else first + _LONGEST_NAME
                if (value := _field(name, text[first:last], is_closed)) is None:
                    return None
                fields[name] = value
        line = _shortened(head, text[start:stop], tail)
        said = head.rpartition("Error: ")[2]  # a paste may have joined the code to its exception
        is_code = bool(_SOURCE_CODE.search(said) or _CODE_JUST_BEFORE.search(before))
        return Hit(fields, window.offset + start, line, range(*found.span()), is_code)


class Wording(Phrase):
    """A regular expression in place of a template. It finds prose, and never part of a name."""

    def __init__(self, source: str) -> None:
        self._starts_line = self._ends_line = False
        self._leading, self._tokens = "", []
        self.pattern = re.compile(source.replace(" ", ""))

    def hits(self, window: Window, most: int = _MOST_HITS) -> Iterator[Hit]:
        """Only near the ends of the log, since no sieve can speed these up."""
        size = len(window.squeezed)
        head = min(size, _LOG_END) if window.offset == 0 else 0
        for stretch in (0, head), (max(head, size - _LOG_END) if window.is_last else size, size):
            for found in islice(self.pattern.finditer(window.squeezed, *stretch), most):
                start, last = window.locate(found.start()), window.locate(found.end() - 1)
                lead = window.squeezed[max(0, found.start() - _CONTEXT) : found.start()]
                if (
                    re.search(r"\s|:", window.text[start:last])
                    and not re.match(r"[\w-]", window.text[start - 1 : start])
                    and not _UNSAID.search(lead)
                    and not window.text.startswith("?", last + 1)  # the program is only asking
                    and (hit := self._hit(window, found))
                ):
                    if stem := found.groupdict().get("cuda"):
                        name = window.text[window.locate(found.start("cuda")) :][:_CONTEXT]
                        hit.fields["cuda"] = library_ahead(name) or f"lib{stem.removeprefix('lib')}"
                    yield replace(hit, is_prose=True)


@cache
def wordings(sources: str) -> tuple[Wording, ...]:
    return tuple(map(Wording, sources.strip().splitlines()))


@cache
def spellings(templates: str) -> tuple[Phrase, ...]:
    """One template a line."""
    return tuple(
        Phrase("".join(choice))
        for template in templates.strip().splitlines()
        for choice in product(
            *(
                part.split("|") if index % 2 else [part]
                for index, part in enumerate(_ALTERNATIVES.split(template.strip()))
            )
        )
    )


class Sieve:
    """Says in two passes which of many phrases a window may hold.

    The window is cut into words of 8 bytes, and of 4. Wherever an anchor of nearly twice that
    length lies, one of those words is the anchor's own from one of its first 8, or 4, places.
    """

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._short: list[Phrase] = []
        self._by_word: dict[int, dict[int, list[Phrase]]] = {8: {}, 4: {}}
        for phrase in phrases:
            size = 8 if len(phrase.anchor) >= 15 else 4 if len(phrase.anchor) >= 7 else 0
            if not size:
                self._short.append(phrase)
            anchor = phrase.anchor[1 - 2 * size :].encode()
            for shift in range(size):
                word = int.from_bytes(anchor[shift : shift + size], sys.byteorder)
                self._by_word[size].setdefault(word, []).append(phrase)

    def passing(self, window: Window) -> set[Phrase]:
        data, passing = window.squeezed.encode(), set(self._short)
        for size, table in self._by_word.items():
            words = memoryview(data)[: len(data) - len(data) % size].cast("Q" if size == 8 else "I")
            passing.update(*(table[word] for word in table.keys() & words))
        return passing


def _field(name: str, raw: str, is_closed: bool) -> str | None:
    raw = _LEAD_IN.sub("", raw)
    if name in ("n", "m", "k"):
        number = _NUMBER_AHEAD.match(raw.lstrip("_"))
        return number[0].replace("\n", "")[:20] if number else None
    if is_closed:
        value = raw.replace("\n", "").strip(" '\"`*")
        is_file = is_library(value) and (" " not in value or re.match(r"[/@~]|\w:", value))
        return value if name in ("word", "other") or is_file else None
    word = _WORD_AHEAD.match(raw)
    if name in ("word", "other"):
        return word[0].replace("\n", "") if word else None
    if name != "file" and (framework := _FRAMEWORK.match(raw.replace("\n", ""))):
        return framework[0]
    return library_ahead(raw) or (None if name == "file" else re.split(r"[\s'\",]", raw)[0])


def _name_behind(before: str) -> str:
    """A line break inside a name was put there by wrapping, unless a whole name follows it."""
    backwards = _NAME_BEHIND.match(before.rstrip(" \n'\"`*")[::-1])
    *pieces, name = (backwards[0][::-1] if backwards else "").split("\n")
    while pieces and not (is_library(pieces[-1]) and is_library(name)):
        piece = pieces.pop()
        is_path = "/" in name or "\\" in name
        if is_library(name) and name.startswith("lib") and not is_path:
            continues = piece.endswith(("/", "\\"))
        else:
            continues = not is_library(name) or bool(re.search(r"[/\\]|^(li?$|lib)", piece))
        if not continues:
            break
        name = piece + name
    return name


def _shortened(head: str, words: str, tail: str) -> str:
    if len(words) > 2 * _MARGIN:
        words = f"{words[:_MARGIN]} ... {words[-_MARGIN:]}"
    head = f"...{head[-_MARGIN:]}" if len(head) > _MARGIN else head
    return " ".join(f"{head}{words}{tail}{'...' * (len(tail) == _MARGIN)}".split())
