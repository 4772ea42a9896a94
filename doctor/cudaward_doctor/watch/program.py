"""A traced process that is held at exec, before the loader's first instruction."""

from __future__ import annotations

import os
import stat
import struct
from pathlib import Path

from cudaward_doctor.watch import procfs, ptrace
from cudaward_doctor.watch.cpu import Cpu
from cudaward_doctor.watch.records import Program

_AT_EXECFN = 31
_WORD = 8
_STACK_ALIGNMENT = 16


def read(pid: int, started_by: Program | None) -> Program:
    environment = dict(entry.partition("=")[::2] for entry in procfs.strings(pid, "environ"))
    executable, cwd = (os.readlink(f"/proc/{pid}/{link}") for link in ("exe", "cwd"))
    command = tuple(procfs.strings(pid, "cmdline"))
    return Program(pid, executable, command, environment, cwd, started_by)


def auxiliary_vector(pid: int) -> dict[int, int]:
    words = _unpack(Path(f"/proc/{pid}/auxv").read_bytes())
    return dict(zip(words[::2], words[1::2], strict=False))


def is_privileged(pid: int) -> bool:
    return bool(os.stat(f"/proc/{pid}/exe").st_mode & (stat.S_ISUID | stat.S_ISGID))


def release(pid: int, cpu: Cpu) -> None:
    """Let go, and have it exec again: traced, sudo or nvidia-modprobe starts without its rights."""
    with Start(pid, cpu) as start:
        arguments = start.top + _WORD
        environment = arguments + _WORD * (len(start.arguments) + 1)
        start.push(pack([auxiliary_vector(pid)[_AT_EXECFN], arguments, environment]))
        start.write(start.pc, cpu.execve_code)
        start.commit()
    ptrace.detach(pid)


class Start(procfs.Memory):
    """With the stack that the kernel builds: argc, then three lists that each end in zero."""

    def __init__(self, pid: int, cpu: Cpu) -> None:
        self._pid, self._words = pid, ptrace.words(pid, cpu)
        if len(self._words) != cpu.word_count:
            raise OSError("a 32-bit program's stack is laid out otherwise")
        self._top_word = cpu.general_words[cpu.stack_pointer]
        self.pc, self.top = self._words[cpu.pc_word], self._words[self._top_word]
        entries = procfs.strings(pid, "environ")
        super().__init__(pid, writable=True)
        count = self.word(self.top)
        words = _unpack(self.read(self.top + _WORD, _WORD * (count + 1 + len(entries))))
        self.arguments = words[:count]
        self.environment = dict(zip(words[count + 1 :], entries, strict=True))  # by address

    def push(self, data: bytes) -> int:
        self.top = (self.top - len(data)) // _STACK_ALIGNMENT * _STACK_ALIGNMENT
        self.write(self.top, data)
        return self.top

    def commit(self) -> None:
        """Only now does the process see what was pushed."""
        self._words[self._top_word] = self.top
        ptrace.set_words(self._pid, self._words)


def pack(words: list[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *words)


def _unpack(data: bytes) -> list[int]:
    return list(struct.unpack(f"{len(data) // _WORD}Q", data))
