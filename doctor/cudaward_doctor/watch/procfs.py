"""What /proc says about another process. Any thread's id serves, even once the first has exited."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

from cudaward_doctor.watch.cpu import Cpu, Registers

_Self = TypeVar("_Self")


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    permissions: str
    path: str  # empty for anonymous memory
    file_start: int | None  # where the same file's first byte is mapped


class Memory:
    def __init__(self, tid: int, *, writable: bool = False) -> None:
        self.mappings = _read_mappings(tid)
        self.stream: IO[bytes] = Path(f"/proc/{tid}/mem").open("r+b" if writable else "rb")  # noqa: SIM115

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stream.close()

    def mapping_at(self, address: int) -> Mapping | None:
        index = bisect_right(self.mappings, address, key=lambda mapping: mapping.start) - 1
        return self.mappings[index] if index >= 0 and address < self.mappings[index].end else None

    def allows(self, permission: str, address: int) -> bool:
        mapping = self.mapping_at(address)
        return mapping is not None and permission in mapping.permissions

    def read(self, address: int, size: int) -> bytes:
        data = os.pread(self.stream.fileno(), size, address) if 0 <= address < 1 << 62 else b""
        if len(data) < size:
            raise OSError(f"cannot read {size} bytes at {address:#x}")
        return data

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self.stream.fileno(), data, address) < len(data):
            raise OSError(f"cannot write {len(data)} bytes at {address:#x}")

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")


def strings(pid: int, part: str) -> list[str]:
    """Of "cmdline" or "environ"."""
    return os.fsdecode(Path(f"/proc/{pid}/{part}").read_bytes()).split("\0")[:-1]


def threads(pid: int) -> list[int]:
    """The main thread comes first."""
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def status(tid: int) -> dict[str, str]:
    text = os.fsdecode(Path(f"/proc/{tid}/status").read_bytes())
    return dict(re.findall(r"^(\w+):\s*(.*)", text, re.MULTILINE))


def memory_limit(pid: int) -> int | None:
    limits = Path(f"/proc/{pid}/limits").read_text()
    sizes = re.findall(r"^Max (?:address space|data size) +(\d+)", limits, re.MULTILINE)
    return min(map(int, sizes), default=None)


def memory_in_use(tid: int) -> int:
    return int(status(tid).get("VmSize", "0").split()[0]) << 10


def state(tid: int) -> str:
    """The letter that ps shows. A thread that is gone counts as a zombie."""
    try:
        return status(tid)["State"][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def takes_default_action(tid: int, signal: int) -> bool:
    fields = status(tid)
    return not (int(fields["SigCgt"], 16) | int(fields["SigIgn"], 16)) >> (signal - 1) & 1


def resting_registers(tid: int, cpu: Cpu) -> Registers | None:
    """The two registers that can be had without ptrace, from a thread that is not running."""
    try:
        *_, sp, pc = Path(f"/proc/{tid}/syscall").read_bytes().split()
    except (OSError, ValueError):
        return None
    return Registers(int(pc, 16), {cpu.stack_pointer: int(sp, 16)})


def _read_mappings(tid: int) -> list[Mapping]:
    mappings = []
    file_starts: dict[str, int] = {}
    with open(f"/proc/{tid}/maps", "rb") as lines:
        for line in lines:
            span, permissions, offset, _, _, *name = line.rstrip(b"\n").split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split(b"-"))
            path = os.fsdecode(b"".join(name)).removesuffix(" (deleted)")
            if path and int(offset, 16) == 0:
                file_starts[path] = start
            mappings.append(Mapping(start, end, permissions.decode(), path, file_starts.get(path)))
    return mappings
