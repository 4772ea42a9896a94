"""A session's shared-memory segments, reused from job to job and lent to results.

A segment is taken for as long as the array that `lease` returned, or any view of it, is alive.
It is reused only if the worker had answered by then: otherwise the worker may still write to it.
No finaliser takes part, so Ctrl-C, which can land anywhere, at worst retires a segment.
"""

import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cudaward_proto import segments
from cudaward_proto.messages import MAX_SEGMENTS, Message, Release, Share

# A result that views its segment saves a copy, but costs a descriptor here and in the daemon.
# Results beyond this many are copied out.
MAX_LENT = 16
IDLE_SECONDS = 5.0
_MAX_IDLE_BYTES = 256 << 20
_HUGE_PAGES_FROM = 4 << 20


class _Segment:
    def __init__(self, number: int, mapping: segments.Mapping, fd: int | None) -> None:
        self.number = number
        self.mapping = mapping
        self.size = len(mapping)
        self.fd = fd  # kept only by a segment that may be lent, to make it private later
        self.holder: Callable[[], object] = lambda: None
        self.answered = False
        self.retired = False
        self.used_at = 0.0


class Lease(NamedTuple):
    segment: _Segment
    memory: NDArray[np.uint8]


class Pool:
    is_remote = False  # then a relay has the segments, and is sent chunks to fill them

    def __init__(self, tell_daemon: Callable[[Message, int | None], None], is_usable: bool) -> None:
        self._tell_daemon = tell_daemon
        self._segments: list[_Segment] = []
        self._numbers = itertools.count()
        self._closed = not is_usable
        self.lock = threading.RLock()

    def __bool__(self) -> bool:
        return bool(self._segments)

    def lease(self, size: int, *, for_result: bool) -> Lease | None:
        """At least `size` bytes, or None if there is no shared memory to be had."""
        with self.lock:
            lendable = for_result and self._may_lend()
            segment = self._reuse(size, lendable) or self._create(size, lendable)
            if segment is None:
                return None
            segment.answered = False
            memory = np.frombuffer(segment.mapping, np.uint8)
            segment.holder = weakref.ref(memory)
            return Lease(segment, memory)

    def mark_answered(self, lease: Lease) -> bool:
        """Note that the worker has done with the segment; say whether a result may view it."""
        with self.lock:
            segment = lease.segment
            segment.answered = True
            segment.used_at = time.monotonic()
            return segment.fd is not None

    def idle_bytes(self) -> int:
        with self.lock:
            return sum(segment.size for segment in self._segments if segment.holder() is None)

    def trim(self) -> None:
        """Give back the segments that no job has used lately."""
        with self.lock:
            self._retire_idle(keep_bytes=None)

    def disown_results(self) -> None:
        """Make every lent segment private memory, which a forked child does not share."""
        with self.lock:
            for segment in self._segments:
                if segment.fd is not None and segment.answered and segment.holder() is not None:
                    segment.retired = True
                    segment.mapping.make_private(segment.fd)
                    _close_fd(segment)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.disown_results()
            while self._segments:
                _close_fd(self._segments.pop())

    def _may_lend(self) -> bool:
        if len(self._segments) < MAX_LENT:
            return True
        return sum(s.fd is not None and s.holder() is not None for s in self._segments) < MAX_LENT

    def _reuse(self, size: int, lendable: bool) -> _Segment | None:
        for segment in self._segments:
            if (
                size <= segment.size <= 2 * size
                and (segment.fd is not None) == lendable
                and segment.holder() is None
                and segment.answered
                and not segment.retired
            ):
                return segment
        return None

    def _create(self, size: int, lendable: bool) -> _Segment | None:
        # Eight sizes to each doubling, so that jobs of nearly one size share segments.
        step = max(1 << size.bit_length() >> 4, 1 << 16)
        size = -(-size // step) * step
        self._retire_idle(keep_bytes=max(_MAX_IDLE_BYTES, 2 * size))
        if self._closed or len(self._segments) >= MAX_SEGMENTS:
            return None
        try:
            fd = segments.create(size)
        except OSError:
            return None
        kept = None
        try:
            if size >= _HUGE_PAGES_FROM:
                segments.use_huge_pages(segments.map_lazily(fd, size, writable=True))
            segment = _Segment(next(self._numbers), segments.Mapping(fd, size), None)
            self._segments.append(segment)
            self._tell_daemon(Share(segment.number), fd)
            segment.fd = kept = fd if lendable else None
        except OSError:
            return None
        finally:
            if kept is None:
                os.close(fd)
        return segment

    def _retire_idle(self, keep_bytes: int | None) -> None:
        stale_before = time.monotonic() - IDLE_SECONDS
        idle_bytes = idle_count = idle_fds = 0
        for segment in sorted(self._segments, key=lambda segment: -segment.used_at):
            if not segment.retired and segment.holder() is None:
                idle_bytes += segment.size
                idle_count += 1
                idle_fds += segment.fd is not None
                crowded = keep_bytes is not None and (
                    idle_bytes > keep_bytes
                    or idle_count > MAX_SEGMENTS // 4
                    or (segment.fd is not None and idle_fds > MAX_LENT)
                )
                segment.retired = crowded or not segment.answered or segment.used_at < stale_before
            if segment.retired:
                self._tell_daemon(Release(segment.number), None)
                _close_fd(segment)
                self._segments.remove(segment)


def _close_fd(segment: _Segment) -> None:
    fd, segment.fd = segment.fd, None
    if fd is not None:
        os.close(fd)
