"""Walk a native stack by the unwind tables (.eh_frame) in the process's own memory.

Each table has a sorted index, so a frame costs a bisection and one entry however big the library.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from elftools.dwarf.callframe import CallFrameInfo, RegisterRule
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.structs import DWARFStructs

from cudaward_doctor.binaries import elf
from cudaward_doctor.watch.cpu import Cpu, Registers
from cudaward_doctor.watch.procfs import Memory
from cudaward_doctor.watch.records import Frame

_DEEPEST = 128
# Version 1, a 4-byte pointer, a 4-byte count, then pairs of 4-byte offsets: what linkers write.
_INDEX_FORMAT = b"\x01\x1b\x03\x3b"
_INDEX_HEADER = struct.Struct("<4s4xI")
_INDEX_ENTRY = struct.Struct("<ii")
_STRUCTS = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)


@dataclass(frozen=True)
class _Image:
    path: str
    bias: int  # added to the file's addresses when it was loaded
    index: int | None  # the address of .eh_frame_hdr


class Unwinder:
    def __init__(self, memory: Memory, cpu: Cpu) -> None:
        self._memory = memory
        self._cpu = cpu
        # With the whole address space as its section, pyelftools' offsets are addresses.
        self._entries = CallFrameInfo(memory.stream, 0, 0, _STRUCTS, for_eh_frame=True)

    def stack(self, registers: Registers) -> tuple[Frame, ...]:
        frames: list[Frame] = []
        # The tables and the stack of a crashed process may hold anything, and pyelftools answers
        # with many kinds of exception. The frames found until then stand.
        with suppress(Exception):
            frames.extend(islice(self._walk(registers), _DEEPEST))
        return tuple(frames)

    def _walk(self, registers: Registers) -> Iterator[Frame]:
        pc, general, interrupted = registers.pc, registers.general, True
        while pc or interrupted:
            # A return address may lie in the next function, after a call that never returns.
            instruction = pc if interrupted else pc - 1
            image = self._image_at(instruction)
            if image:
                yield Frame(pc, image.path, pc - image.bias, interrupted=interrupted)
            else:
                yield Frame(pc, interrupted=interrupted)
            if image and image.index and (entry := self._entry_for(image.index, instruction)):
                rows = [row for row in entry.get_decoded().table if row["pc"] <= instruction]
                general = self._caller_registers(rows[-1], general)
                pc = general.get(entry.cie["return_address_register"], 0) & self._cpu.address_mask
                interrupted = b"S" in entry.cie["augmentation"]  # it is a signal's frame
            elif interrupted:
                pc, general = self._undo_call(general)
                interrupted = False
                if not self._memory.allows("x", pc):
                    return
            else:
                return

    def _undo_call(self, general: dict[int, int]) -> tuple[int, dict[int, int]]:
        """With no table, suppose that nothing was pushed since the call.

        That holds after a call through a bad pointer, and in assembly such as glibc's clone.
        """
        if self._cpu.link_register is not None:
            return general[self._cpu.link_register], general
        sp = general[self._cpu.stack_pointer]
        return self._memory.word(sp), {**general, self._cpu.stack_pointer: sp + 8}

    def _image_at(self, address: int) -> _Image | None:
        mapping = self._memory.mapping_at(address)
        if mapping is None or mapping.file_start is None or "x" not in mapping.permissions:
            return None
        start = mapping.file_start
        segments = elf.segments_in_memory(self._memory.stream, start)
        loads = (part.address - part.offset for part in segments if part.type == elf.PT_LOAD)
        bias = start - next(loads, 0)
        indexes = (bias + part.address for part in segments if part.type == elf.PT_GNU_EH_FRAME)
        return _Image(mapping.path, bias, next(indexes, None))

    def _entry_for(self, index: int, instruction: int) -> Any:
        """pyelftools keeps each entry that it has parsed and decoded."""
        index_format, count = _INDEX_HEADER.unpack(self._memory.read(index, _INDEX_HEADER.size))
        if index_format != _INDEX_FORMAT:
            return None

        def pair(position: int) -> tuple[int, ...]:
            address = index + _INDEX_HEADER.size + position * _INDEX_ENTRY.size
            return _INDEX_ENTRY.unpack(self._memory.read(address, _INDEX_ENTRY.size))

        after = bisect_right(range(count), instruction - index, key=lambda at: pair(at)[0])
        if after == 0:
            return None
        entry: Any = self._entries._parse_entry_at(index + pair(after - 1)[1])
        return entry if instruction < entry["initial_location"] + entry["address_range"] else None

    def _caller_registers(self, rules: dict[Any, Any], general: dict[int, int]) -> dict[int, int]:
        cfa_rule = rules["cfa"]
        if cfa_rule.expr:
            cfa = self._evaluate(cfa_rule.expr, general)
        else:
            cfa = general[cfa_rule.reg] + cfa_rule.offset
        caller = {**general, self._cpu.stack_pointer: cfa}
        for number, rule in rules.items():
            if not isinstance(rule, RegisterRule) or rule.type == RegisterRule.SAME_VALUE:
                continue
            try:
                caller[number] = self._saved_value(rule, cfa, general)
            except (LookupError, OSError):
                caller.pop(number, None)
        return caller

    def _saved_value(self, rule: Any, cfa: int, general: dict[int, int]) -> int:
        match rule.type:
            case RegisterRule.OFFSET:
                return self._memory.word(cfa + rule.arg)
            case RegisterRule.REGISTER:
                return general[rule.arg]
            case RegisterRule.EXPRESSION:
                return self._memory.word(self._evaluate(rule.arg, general))
        raise LookupError(rule.type)

    def _evaluate(self, expression: Sequence[int], general: dict[int, int]) -> int:
        """As much of DWARF's language as signal frames and realigned stacks use."""
        value = 0
        for operation in DWARFExprParser(_STRUCTS).parse_expr(expression):
            arguments: list[Any] = operation.args
            if register := operation.op_name.partition("DW_OP_breg")[2]:
                value = general[int(register)] + arguments[0]
            elif operation.op_name == "DW_OP_deref":
                value = self._memory.word(value)
            elif operation.op_name == "DW_OP_plus_uconst":
                value += arguments[0]
            else:
                raise LookupError(operation.op_name)
        return value


def with_function_names(stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
    named = list(stack)
    for library in filter(None, {frame.library for frame in stack}):
        own = ((depth, frame) for depth, frame in enumerate(stack) if frame.library == library)
        places = {depth: x.offset if x.interrupted else x.offset - 1 for depth, x in own}
        names = elf.function_names(library, places.values())
        for depth, place in places.items():
            named[depth] = replace(stack[depth], function=names.get(place))
    return tuple(named)
