"""Turn a log into windows of bounded size, free of what terminals, loggers and Markdown added."""

from __future__ import annotations

import html
import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import accumulate, compress
from typing import BinaryIO

CHUNK = 1 << 20
_AHEAD = 1 << 18  # room for the rest of a crash report
_BEHIND = 1 << 12
_BLOCK = 256
_SAMPLE_LINES = 40
_MOST_COLUMNS = 8

# Matching skips these, so that neither wrapping nor quoting nor CUDA_ERROR_X for cudaErrorX counts.
_SKIPPED = b" \n'\"`_*\\"
_LOWER = bytes(range(256)).lower()
_KEPT = bytes(byte not in _SKIPPED for byte in range(256))

_CONTROL = bytes(byte for byte in (*range(32), 127) if byte not in b"\t\n\r\x1b")
_COLOUR = re.compile(
    r"(?:\x1b|\\u001[bB]|\\x1[bB]|\\033|\^\[|#033|\u241b)"
    r"(?:\[[\d;:?]{0,40}[A-Za-z]|\(B|\]\d;[^\x1b\n]{0,500}\x1b\\)"
)
_ESCAPED_BREAK = re.compile(r"\\n(?=[ A-Z\"']|\\[nt])(?:\\t)?")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|#39|#x27|nbsp);")
_JSON_LINE = re.compile(r'^\{(?=.{0,2000}?"(?:log|message|msg|MESSAGE)": ?").{0,20000}\}$', re.M)
_ORNAMENT = re.compile("[\u00a0\u2000-\u200b\u202f\u2500-\u257f\ufeff\ufffd]")
_CURLY_QUOTE = re.compile("[\u2018\u2019\u201c\u201d]")
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?"
_LEVEL = "(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|FATAL|STDERR|STDOUT|stderr|stdout)"
_PREFIXES = re.compile(
    rf"""\n(?:\ +|>(?!>>\ \w)|\|(?=\ )
      | \d{{4}}[-/]\d\d[-/]\d\d[T\ ]{_TIME}(?:\ std(?:err|out)\ [FP]|\ -(?=\ )|:)?
      | [A-Z][a-z][a-z]\ +\d+\ {_TIME}\ \S{{1,60}}\ \S{{1,60}}:
      | (?:[IWEF]\d{{4}}\ |\d\d-\d\d\ )?{_TIME}(?:\ +\d+(?=\ \S+:\d+\]))?(?=\ )
      | \[?[\w./-]{{1,100}}\.(?:py|cc|cpp):\d+\]
      | \[[^]\n]{{0,60}}?(?:{_TIME}|{_LEVEL}|rank\d|pid|\d\.\d{{6}})[^]\n]{{0,60}}\]:?
      | \(\S{{0,60}}\ ?pid=\d+[^)\n]{{0,40}}\)
      | {_LEVEL}(?::[\w.]{{1,60}}:|:|\ -)?(?![^ \n]|(?<=:))
      | {_LEVEL}:(?:[\w.]{{1,60}}:(?!\ ))?
      | [\w.-]{{1,60}}\ +\|(?=\s)
      | \#\d+\ \d+\.\d+(?=\s)
      | E(?=\ \ \ )
    ){{1,12}}""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d+")
# Not a plain word, a frame's number, a library, or a speaker that the rules listen for.
_COLUMN = re.compile(
    r"(?![A-Za-z]+$|#?0$|\$$|.*\.(?:so|dylib|dll)|dyld|nvidia|NVRM|.*Error:).{1,80}"
)


def squeeze(text: str) -> str:
    return _ascii(text).translate(_LOWER, _SKIPPED).decode()


class Window:
    """A stretch of the log. Only what starts in `own` is this window's to report."""

    def __init__(self, text: str, offset: int, own: range) -> None:
        self.text, self.offset, self.own = text, offset, own
        self.squeezed = squeeze(text)
        self.has = cache(self.squeezed.__contains__)  # many phrases share their words

    @property
    def is_last(self) -> bool:
        return self.own.stop == len(self.text)

    def locate(self, index: int) -> int:
        """Where the character at this index of `squeezed` is in `text`."""
        block = bisect_right(self._counts, index) - 1
        start = block * _BLOCK
        kept = list(compress(range(start, start + _BLOCK), self._kept[start : start + _BLOCK]))
        return kept[index - self._counts[block]] if kept else len(self.text)

    @cached_property
    def _kept(self) -> bytes:
        return _ascii(self.text).translate(_KEPT)

    @cached_property
    def _counts(self) -> list[int]:
        starts = range(0, len(self.text), _BLOCK)
        return [0, *accumulate(self._kept.count(1, at, at + _BLOCK) for at in starts)]


def windows(stream: BinaryIO) -> Iterator[Window]:
    text, offset, start = "", 0, 0
    while chunk := stream.read(CHUNK):
        text += _clean(chunk + stream.readline(_AHEAD))
        if len(text) > 2 * _AHEAD:
            stop = len(text) - _AHEAD
            yield Window(text, offset, range(start, stop))
            text, offset, start = text[stop - _BEHIND :], offset + stop - _BEHIND, _BEHIND
    yield Window(text, offset, range(start, len(text)))


def _ascii(text: str) -> bytes:
    return text.encode("ascii", "replace")


def _clean(chunk: bytes) -> str:
    text = chunk.translate(None, _CONTROL).decode(errors="replace")
    text = _JSON_LINE.sub(_message, text.replace("\r\n", "\n").replace("\r", "\n"))
    text = _ESCAPED_BREAK.sub("\n", _COLOUR.sub("", text)).replace("\t", " ").replace("\r", "")
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    if not text.isascii():
        text = _ORNAMENT.sub(" ", _CURLY_QUOTE.sub("'", text))
    text = "\n" + text
    for _ in range(_MOST_COLUMNS):
        text = _PREFIXES.sub("\n", text)
        if (column := _common_column(text)) is None:
            break
        text = column.sub("\n", text)
    return text[1:]


def _message(line: re.Match[str]) -> str:
    with suppress(ValueError, RecursionError):
        record = json.loads(line[0])
        texts = [value for value in record.values() if isinstance(value, str)]
        if len(texts) == len(record) or "threads" not in record:  # not an .ips on one line
            keys = ("log", "message", "msg", "MESSAGE", "exception", "exc_info", "error")
            return "\n".join(str(record[key]).rstrip("\n") for key in keys if key in record)
    return line[0]


def _common_column(text: str) -> re.Pattern[str] | None:
    """An unknown logger's prefix: the same first word, numbers aside, on nearly every line."""
    lines = text[: _SAMPLE_LINES * 500].split("\n")[:_SAMPLE_LINES]
    words = [_NUMBER.sub("0", line.partition(" ")[0]) for line in lines if line]
    for word, count in Counter(words).most_common(1):
        if count >= max(2, 0.9 * len(words)) and _COLUMN.fullmatch(word):
            return re.compile("\n" + re.escape(word).replace("0", r"\d+") + r"(?=\s)")
    return None
