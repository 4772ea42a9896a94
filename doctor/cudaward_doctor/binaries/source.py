"""Reads from a file whose offsets and counts cannot be trusted."""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

MOST_ENTRIES = 4096  # in a list of needs, versions or load commands; real files have dozens
_MOST_SYMBOLS = 1 << 21  # the largest frameworks export a quarter of this
_LONGEST_NAME = 1 << 16
_ROWS_AT_ONCE = 4096


class BadBinary(Exception):
    """`reason` continues a sentence that starts with the file's name: "is empty".

    `kind` is "empty", "text", "lfs-pointer", "flat-link", "junk", "truncated" or "damaged".
    """

    def __init__(self, path: Path, kind: str, reason: str, size: int = 0) -> None:
        super().__init__(f"{path} {reason}")
        self.path, self.kind, self.reason, self.size = path, kind, reason, size


class Source:
    order = "<"  # of the bytes in a number; a reader sets it as it learns it

    def __init__(self, path: Path, file: IO[bytes], size: int, start: int = 0) -> None:
        self.path, self.size, self._file, self._start = path, size, file, start
        # Tables that point into one another could make a small file cost without bound.
        self._allowance = 32 * size + (1 << 16)

    def bad(self, kind: str, reason: str) -> BadBinary:
        return BadBinary(self.path, kind, reason, self.size)

    def damaged(self, what: str) -> BadBinary:
        return self.bad("damaged", f"is damaged: {what}")

    def symbol_count(self, count: int) -> int:
        if count > _MOST_SYMBOLS:
            raise self.damaged(f"it claims to have {count:,} symbols")
        return count

    def read(self, offset: int, length: int) -> bytes:
        if 0 <= offset <= offset + length <= self.size:
            self._allowance -= length
            if self._allowance < 0:
                raise self.damaged("its tables overlap or loop")
            self._file.seek(self._start + offset)
            if len(data := self._file.read(length)) == length:
                return data
        reason = f"is truncated: it has {self.size:,} bytes, and refers to byte {offset + length:,}"
        raise self.bad("truncated", reason)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        layout = self.order + layout
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def rows(self, layout: str, offset: int, count: int | None = None) -> Iterator[tuple[Any, ...]]:
        """With no count, until the caller stops or the file ends."""
        row = struct.Struct(self.order + layout)
        step = _ROWS_AT_ONCE if count is not None else 8
        if count is None:
            count = max(1, (self.size - offset) // row.size)
        for first in range(0, count, step):
            data = self.read(offset + first * row.size, min(step, count - first) * row.size)
            yield from row.iter_unpack(data)

    def words(self, offset: int, count: int) -> Iterator[int]:
        """`rows` for a long table of 32-bit numbers, with no Python step for each."""
        return chain.from_iterable(
            self.unpack(f"{min(_ROWS_AT_ONCE, count - first)}I", offset + 4 * first)
            for first in range(0, count, _ROWS_AT_ONCE)
        )

    def string(self, offset: int) -> str:
        for length in (128, 1024, 8192, _LONGEST_NAME):
            data = self.read(offset, max(1, min(length, self.size - offset)))
            if (end := data.find(0)) >= 0:
                return os.fsdecode(data[:end])
        raise self.damaged("a name has no end")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Source]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
        raise BadBinary(Path(path), "junk", "is not a regular file")  # opening a pipe would block
    with open(path, "rb") as file:
        yield Source(Path(path), file, status.st_size)
