"""Turn glibc's trace on and off in a traced process, and keep it out of the program's way.

Left alone, ld.so takes the lowest free descriptor and writes to that number for ever, even once
the program has closed it and opened a file of its own there. If it cannot open its file, it writes
to stdout. So its `open` is stepped through, and it is handed another number.
"""

from __future__ import annotations

import fcntl
import os
import re
import resource
import struct
import sys
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from cudaward_doctor.watch import child, procfs, program, ptrace
from cudaward_doctor.watch.cpu import Cpu

# The tracer advances these at each stop on the way into or out of a system call.
Steps = Generator[None, None, None]

_GLIBC_LOADER = re.compile(r".*/ld-(linux[\w-]*\.so\.\d+|2\.[\d.]+so)")
_AT_IGNORE, _AT_BASE = 1, 7
_HIGHEST = (1 << 14) - 1  # each fork copies a table of this many descriptors
_HIGHEST_UNDER_USUAL_LIMIT = 1023
_NOWHERE = (1 << 31) - 1  # above any limit that Linux allows
_FIRST_ERROR = (1 << 64) - 4095
_DEBUG_MASK = struct.pack("i", 0x243)  # libs, files and scopes, as ld.so records them


def loader_of(pid: int) -> procfs.Mapping | None:
    """None for a static program, another C library, or ld.so run as the program."""
    with procfs.Memory(pid) as memory:
        mapping = memory.mapping_at(program.auxiliary_vector(pid).get(_AT_BASE, 0))
    return mapping if mapping and _GLIBC_LOADER.fullmatch(mapping.path) else None


def turn_on(pid: int, cpu: Cpu, trace: str) -> Steps:
    """At exec. Only ld.so sees the variables, so that no untraced program can inherit them."""
    _share_with_its_user(pid, trace)
    slots, added = _add_variables(pid, cpu, child.loader_variables(trace, detailed=True))
    yield from move_descriptor(pid, cpu, trace)
    with procfs.Memory(pid, writable=True) as memory:
        if memory.read(slots, len(added)) == added:
            # The list ends two entries sooner. The auxiliary vector, which has to follow at
            # once, gains an entry that means nothing.
            memory.write(slots, program.pack([0, _AT_IGNORE]))


def turn_off(pid: int) -> None:
    """ld.so's flags are the first field of a record that it exports. Any other value is left."""
    from cudaward_doctor.binaries import elf

    with suppress(OSError), procfs.Memory(pid, writable=True) as memory:
        loader = loader_of(pid)
        if loader and (offset := elf.address_of(loader.path, "_rtld_global_ro")):
            address = loader.start + offset
            if memory.read(address, len(_DEBUG_MASK)) == _DEBUG_MASK:
                memory.write(address, bytes(len(_DEBUG_MASK)))


def move_descriptor(pid: int, cpu: Cpu, trace: str) -> Steps:
    """From exec to the loader's first `open`, which is that of its trace."""
    yield
    while (words := ptrace.words(pid, cpu))[cpu.syscall_word] not in cpu.open_syscalls:
        yield
    path = words[cpu.argument_words[cpu.open_syscalls[words[cpu.syscall_word]]]]
    with procfs.Memory(pid) as memory:
        if memory.read(path, len(os.fsencode(trace))) != os.fsencode(trace):
            return
    yield
    opened = ptrace.words(pid, cpu)
    low, high = opened[cpu.result_word], _NOWHERE
    if low < _FIRST_ERROR:
        with _highest_descriptor(pid) as wanted:
            copy = (cpu.fcntl_syscall, low, fcntl.F_DUPFD_CLOEXEC, wanted)
            high = min((yield from _call(pid, cpu, opened, *copy)), _NOWHERE)
        yield from _call(pid, cpu, opened, cpu.close_syscall, low)
    opened[cpu.result_word] = high
    ptrace.set_words(pid, opened)


def _call(
    pid: int, cpu: Cpu, after_a_call: list[int], number: int, *arguments: int
) -> Generator[None, None, int]:
    """Have the process go back one instruction, and make another system call with it."""
    words = after_a_call.copy()
    words[cpu.pc_word] -= cpu.syscall_size
    words[cpu.number_word] = number
    for word, value in zip(cpu.argument_words, arguments, strict=False):
        words[word] = value
    ptrace.set_words(pid, words)
    yield
    yield
    return ptrace.words(pid, cpu)[cpu.result_word]


@contextmanager
def _highest_descriptor(pid: int) -> Iterator[int]:
    """Its limit is lifted meanwhile: a number above that is one that it can never be given."""
    if sys.platform != "linux":
        raise NotImplementedError("only Linux is traced")
    try:
        soft, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard, hard))
    except PermissionError:
        yield _HIGHEST_UNDER_USUAL_LIMIT
        return
    yield min(hard - 1, _HIGHEST)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (soft, hard))


def _add_variables(pid: int, cpu: Cpu, variables: Mapping[str, str]) -> tuple[int, bytes]:
    """Last in the environment. Gives the address of their pointers, and those pointers."""
    with program.Start(pid, cpu) as start:
        kept = [at for at, x in start.environment.items() if x.partition("=")[0] not in variables]
        added = [start.push(os.fsencode(f"{name}={value}\0")) for name, value in variables.items()]
        before = program.pack([len(start.arguments), *start.arguments, 0, *kept])
        start.push(before + program.pack([*added, 0]) + Path(f"/proc/{pid}/auxv").read_bytes())
        start.commit()
    return start.top + len(before), program.pack(added)


def _share_with_its_user(pid: int, trace: str) -> None:
    user = int(procfs.status(pid)["Uid"].split()[-1])  # the id by which it opens files
    if user != os.geteuid():
        with suppress(OSError):
            file = Path(child.trace_file(trace, pid))
            file.touch(0o600)
            os.chown(file, user, -1)
            file.parent.chmod(0o711)
