"""The ptrace requests that we make. Only the thread that seized a process may make them.

A tracee can be killed at any moment, after which each request raises ProcessLookupError.
"""

from __future__ import annotations

import ctypes
import os
import signal
import struct
from dataclasses import dataclass

from cudaward_doctor.watch.cpu import Cpu, Registers

EVENT_FORK = 1
EVENT_VFORK = 2
EVENT_CLONE = 3
EVENT_EXEC = 4
EVENT_EXIT = 6
EVENT_STOP = 128
SYSCALL_STOP = signal.SIGTRAP | 0x80  # in place of a signal's number

_TRACEME = 0
_CONT = 7
_DETACH = 17
_SYSCALL = 24
_GETEVENTMSG = 0x4201
_GETSIGINFO = 0x4202
_GETREGSET = 0x4204
_SETREGSET = 0x4205
_SEIZE = 0x4206
_INTERRUPT = 0x4207
_LISTEN = 0x4208

_O_TRACESYSGOOD = 0x1
_O_TRACEFORK = 0x2
_O_TRACEVFORK = 0x4
_O_TRACECLONE = 0x8
_O_TRACEEXEC = 0x10
_O_TRACEEXIT = 0x40
_O_EXITKILL = 0x10_0000
_NT_PRSTATUS = 1

_SIGINFO_SIZE = 128
_SENT_BY_A_PROCESS = (0, -1, -6)  # SI_USER, SI_QUEUE, SI_TKILL
_SI_KERNEL = 0x80

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p]
_ptrace.restype = ctypes.c_long


@dataclass(frozen=True)
class SignalInfo:
    number: int
    sender_pid: int | None  # None for the kernel; 0 for a process outside the pid namespace
    address: int | None  # the memory that could not be accessed

    @classmethod
    def unpack(cls, siginfo: bytes) -> SignalInfo:
        number, _, code, detail = struct.unpack_from("iiiQ", siginfo)
        is_memory_fault = number in (signal.SIGSEGV, signal.SIGBUS) and 0 < code < _SI_KERNEL
        return cls(
            number,
            sender_pid=detail & 0xFFFF_FFFF if code in _SENT_BY_A_PROCESS else None,
            address=detail if is_memory_fault else None,
        )


def trace_me() -> None:
    _request(_TRACEME, 0)


def seize(pid: int, *, with_children: bool, may_outlive: bool) -> None:
    """When this thread ends, its tracees are killed; or with `may_outlive`, detached."""
    options = _O_TRACESYSGOOD | _O_TRACECLONE | _O_TRACEEXIT | (0 if may_outlive else _O_EXITKILL)
    children = _O_TRACEFORK | _O_TRACEVFORK | _O_TRACEEXEC if with_children else 0
    _request(_SEIZE, pid, data=options | children)


def detach(tid: int, pass_on: int = 0) -> None:
    _request(_DETACH, tid, data=pass_on)


def resume(tid: int, pass_on: int = 0, *, until_syscall: bool = False) -> None:
    _request(_SYSCALL if until_syscall else _CONT, tid, data=pass_on)


def interrupt(tid: int) -> None:
    _request(_INTERRUPT, tid)


def listen(tid: int) -> None:
    """Leave a stopped thread stopped until SIGCONT, as if it were not traced."""
    _request(_LISTEN, tid)


def event_message(tid: int) -> int:
    """The wait status at EVENT_EXIT; the new thread's id at a fork or a clone."""
    message = ctypes.c_ulong()
    _request(_GETEVENTMSG, tid, data=ctypes.addressof(message))
    return message.value


def signal_info(tid: int) -> SignalInfo:
    siginfo = ctypes.create_string_buffer(_SIGINFO_SIZE)
    _request(_GETSIGINFO, tid, data=ctypes.addressof(siginfo))
    return SignalInfo.unpack(siginfo.raw)


def registers(tid: int, cpu: Cpu) -> Registers | None:
    """None for a 32-bit program, whose registers are laid out otherwise."""
    found = words(tid, cpu)
    return cpu.registers(found) if len(found) == cpu.word_count else None


def words(tid: int, cpu: Cpu) -> list[int]:
    return _transfer(_GETREGSET, tid, [0] * cpu.word_count)


def set_words(tid: int, values: list[int]) -> None:
    _transfer(_SETREGSET, tid, values)


def _transfer(request: int, tid: int, values: list[int]) -> list[int]:
    buffer = (ctypes.c_uint64 * len(values))(*values)
    iovec = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), ctypes.sizeof(buffer))
    _request(request, tid, _NT_PRSTATUS, ctypes.addressof(iovec))
    return list(buffer)[: iovec[1] // ctypes.sizeof(ctypes.c_uint64)]


def _request(request: int, tid: int, address: int = 0, data: int = 0) -> None:
    if _ptrace(request, tid, address, data) == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"ptrace request {request:#x}: {os.strerror(code)}")
