"""ELF, read as ld.so reads it: through the program headers, for sections may be stripped."""

import os
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import compress, islice, takewhile
from pathlib import Path
from typing import IO, NamedTuple

from cudaward_doctor.binaries.records import Binary, Symbol
from cudaward_doctor.binaries.source import MOST_ENTRIES, BadBinary, Source, opened

MAGIC = b"\x7fELF"

_MACHINES = {3: "i386", 8: "mips", 20: "ppc", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64"}
_MACHINES |= {183: "aarch64", 190: "cuda", 243: "riscv", 258: "loongarch"}
_VARIANTS = {("ppc64", "<", 64): "ppc64le", ("x86_64", "<", 32): "x86_64 (x32)"}
_BITS = {1: 32, 2: 64}  # by class
ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_TLS = 1, 2, 3, 7
PT_GNU_EH_FRAME, PT_GNU_STACK, PT_GNU_PROPERTY = 0x6474E550, 0x6474E551, 0x6474E553
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_SONAME, DT_RPATH = 1, 4, 5, 6, 7, 14, 15
DT_RUNPATH, DT_FLAGS, DT_GNU_HASH, DT_VERSYM = 29, 30, 0x6FFFFEF5, 0x6FFFFFF0
DT_FLAGS_1, DT_VERDEF, DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
DF_STATIC_TLS, DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 0x10, 0x40, 0x800, 0x8000000
PF_X, STB_WEAK, VER_FLG_BASE, VER_FLG_WEAK, X86_ISA_NEEDED = 1, 2, 1, 2, 0xC0008002
SHT_SYMTAB, SHT_DYNSYM, STT_OBJECT, STT_FUNC = 2, 11, 1, 2
_TABLES = (DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED)


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class _Version(NamedTuple):
    name: str
    library: str | None = None  # None for one that the file itself defines
    weak: bool = False


def segments_in_memory(memory: IO[bytes], start: int) -> list[Segment]:
    """Of the file that is mapped at `start`. Empty for anything but ELF."""
    with suppress(OSError, BadBinary):
        return Elf(Source(Path(), memory, 1 << 40, start)).segments
    return []


def function_names(path: str, addresses: Collection[int]) -> dict[int, str]:
    """Only a function that covers an address names it: the nearest one is often a stranger."""
    names: dict[int, str] = {}
    wanted = sorted(addresses)
    with suppress(OSError, BadBinary), opened(path) as source:
        for name, start, size in Elf(source).placed_symbols(STT_FUNC):
            for address in wanted[bisect_left(wanted, start) : bisect_left(wanted, start + size)]:
                if address not in names:
                    names[address] = source.string(name)[:256]
    return names


def address_of(path: str, variable: str) -> int | None:
    with suppress(OSError, BadBinary), opened(path) as source:
        objects = Elf(source).placed_symbols(STT_OBJECT)
        return next((at for name, at, _ in objects if source.string(name) == variable), None)
    return None


class Elf:
    def __init__(self, source: Source) -> None:
        self._source = source
        magic, self._class, encoding, version = source.unpack("4s3B", 0)
        if magic != MAGIC or encoding not in (1, 2) or version != 1:
            raise source.damaged("its ELF header is invalid")
        source.order = "<>"[encoding - 1]
        self._bits = self._true_bits()
        self._wide = self._bits == 64
        layout = "HH12xQ14xHH" if self._wide else "HH8xI10xHH"
        self._type, self._machine, table, entry_size, count = source.unpack(layout, 16)
        if count and entry_size != (56 if self._wide else 32):
            raise source.damaged("its program headers have the wrong size")
        if self._wide:
            self.segments = [Segment(*row) for row in source.rows("IIQQ8xQQ8x", table, count)]
        else:
            rows = source.rows("III4xIII4x", table, count)
            self.segments = [Segment(kind, flags, *rest) for kind, *rest, flags in rows]
        self._loads = [segment for segment in self.segments if segment.type == PT_LOAD]
        self._special = {segment.type: segment for segment in self.segments}

    def _true_bits(self) -> int:
        """By the layout in which the header has the right sizes for itself and for a segment."""
        for bits, offset, sizes in ((64, 52, (64, 56)), (32, 40, (52, 32))):
            if self._source.unpack("HH", offset) == sizes:
                return bits
        if self._class not in _BITS:
            raise self._source.damaged("its ELF header is invalid")
        return _BITS[self._class]

    def read(self) -> Binary:
        source, special = self._source, self._special
        architecture = _MACHINES.get(self._machine, f"machine {self._machine}")
        architecture = _VARIANTS.get((architecture, source.order, self._bits), architecture)
        # ld.so passes over such a file as it does any of another class.
        if (marked := _BITS.get(self._class)) != self._bits:
            claim = f"{marked}-bit" if marked else f"class {self._class}"
            architecture += f" but marked as {claim}"
        stack, is_x86 = special.get(PT_GNU_STACK), architecture in ("x86_64", "i386")
        ends = (load.offset + load.file_size for load in self._loads if load.file_size)
        binary = Binary(
            source.path,
            "elf",
            (architecture,),
            architecture,
            self._bits,
            kind={ET_EXEC: "executable", ET_DYN: "library"}.get(self._type, "object"),
            size=source.size,
            expected_size=max(ends, default=0),
            executable_stack=bool(stack.flags & PF_X) if stack else is_x86,
            tls_size=special[PT_TLS].memory_size if PT_TLS in special else 0,
        )
        if binary.kind == "object" or binary.truncated:
            return binary
        if not self._loads:
            raise source.damaged("it has nothing to load")
        if self._dynamic is None:
            if binary.kind == "library":
                raise source.damaged("it has no dynamic section, like a file of debugging symbols")
            return binary
        values, interpreter = dict(self._dynamic), special.get(PT_INTERP)
        flags = values.get(DT_FLAGS_1, 0)
        needed: dict[str, tuple[str, ...]] = {}
        for name, library, weak in self._versions.values():
            if library is not None and not weak:
                needed[library] = (*needed.get(library, ()), name)
        return replace(
            binary,
            kind="executable" if flags & DF_1_PIE else binary.kind,
            name=self._string(values[DT_SONAME]) if DT_SONAME in values else None,
            needs=tuple(self._string(value) for tag, value in self._dynamic if tag == DT_NEEDED),
            rpaths=self._folders(values.get(DT_RPATH)),
            runpaths=self._folders(values.get(DT_RUNPATH)),
            has_gpu_code=self._has_gpu_code(),
            symbols=Elf,
            interpreter=source.string(interpreter.offset) if interpreter else None,
            versions_defined=tuple(x.name for x in self._versions.values() if x.library is None),
            versions_needed=needed,
            static_tls=bool(values.get(DT_FLAGS, 0) & DF_STATIC_TLS),
            no_default_folders=bool(flags & DF_1_NODEFLIB),
            no_dlopen=bool(flags & DF_1_NOOPEN),
            x86_level=self._x86_level() if architecture == "x86_64" else 0,
        )

    def _x86_level(self) -> int:
        if (note := self._special.get(PT_GNU_PROPERTY)) is None:
            return 0
        rows = self._source.rows("III4x", note.offset + 16, min(note.file_size // 16 - 1, 16))
        return next((int(bits).bit_length() for tag, _, bits in rows if tag == X86_ISA_NEEDED), 0)

    def _sections(self) -> tuple[list[tuple[int, ...]], int]:
        """Each one's type, offset, size and link; and which of them holds their names."""
        table, count, names = self._source.unpack("40xQ12xHH" if self._wide else "32xI12xHH", 0)
        layout = "4xI16xQQI20x" if self._wide else "4xI8xIII12x"
        return list(self._source.rows(layout, table, count)), names

    def _has_gpu_code(self) -> bool | None:
        with suppress(BadBinary):  # ld.so needs no sections
            sections, names = self._sections()
            if 0 < names < len(sections):
                _, offset, size, _ = sections[names]
                return b".nv_fatbin\0" in self._source.read(offset, min(size, 1 << 20))
        return None

    def placed_symbols(self, of_type: int) -> Iterator[tuple[int, int, int]]:
        """Of a 64-bit file: where each one's name is, its address and its size. Exports first."""
        sections = self._sections()[0] if self._wide else []
        for wanted in (SHT_DYNSYM, SHT_SYMTAB):
            for kind, offset, size, link in sections:
                if kind == wanted and link < len(sections):
                    for name, info, *place in self._source.rows("IB3xQQ", offset, size // 24):
                        if info & 0xF == of_type:
                            yield sections[link][1] + name, place[0], place[1]

    @cached_property
    def _dynamic(self) -> list[tuple[int, int]] | None:
        """The tags and their values."""
        segment = self._special.get(PT_DYNAMIC)
        if segment is None or not segment.file_size:
            return None
        rows = self._source.rows("QQ" if self._wide else "II", self._offset_of(segment.address))
        return list(takewhile(lambda entry: entry[0], islice(rows, MOST_ENTRIES)))

    @cached_property
    def _tables(self) -> dict[int, int]:
        """Where each is in the file, by its tag."""
        values = dict(self._dynamic or ())
        if not values.get(DT_STRTAB) or not values.get(DT_SYMTAB):
            raise self._source.damaged("its dynamic section is blank, or has no symbol table")
        return {tag: self._offset_of(values[tag]) for tag in _TABLES if values.get(tag)}

    def _offset_of(self, address: int) -> int:
        for load in self._loads:
            if 0 <= address - load.address < load.file_size:
                return load.offset + address - load.address
        raise self._source.damaged("its dynamic section points outside the file")

    def _string(self, index: int) -> str:
        return self._source.string(self._tables[DT_STRTAB] + index)

    def _folders(self, index: int | None) -> tuple[str, ...]:
        return () if index is None else tuple(self._string(index).split(":"))

    @cached_property
    def _versions(self) -> dict[int, _Version]:
        """By the number that a symbol refers to one by."""
        versions = {}
        for at, (flags, number, first) in self._chain("2xHH6xI", self._tables.get(DT_VERDEF)):
            if not flags & VER_FLG_BASE:
                versions[number] = _Version(self._string(*self._source.unpack("I", at + first)))
        for at, (file, first) in self._chain("4xII", self._tables.get(DT_VERNEED)):
            library = self._string(file)
            for _, (flags, number, name) in self._chain("4xHHI", at + first):
                versions[number] = _Version(self._string(name), library, bool(flags & VER_FLG_WEAK))
        return versions

    def _chain(self, layout: str, at: int | None) -> Iterator[tuple[int, list[int]]]:
        """Records that each end with the distance to the next."""
        for _ in range(MOST_ENTRIES):
            if at is None:
                return
            *fields, step = self._source.unpack(f"{layout}I", at)
            yield at, fields
            at = at + step if step else None
        raise self._source.damaged("its list of symbol versions has no end")

    def defined(self, among: Collection[str] | None) -> Iterator[Symbol]:
        first, hashes, count = self._hash_table()
        indices: Iterable[int] = range(first, self._source.symbol_count(count))
        if among is not None and hashes is not None:
            # The lowest bit of each hash in the table marks the end of a chain.
            wanted = {value ^ bit for value in map(_gnu_hash, among) for bit in (0, 1)}
            table = self._source.words(hashes, count - first)
            indices = compress(indices, map(wanted.__contains__, table))
        return self._symbols(indices, defined=True)

    def undefined(self) -> Iterator[Symbol]:
        first, hashes, count = self._hash_table()
        indices = range(self._source.symbol_count(count if hashes is None else first))
        return self._symbols(indices, defined=False)

    def _symbols(self, indices: Iterable[int], defined: bool) -> Iterator[Symbol]:
        layout, width = ("IBxH", 24) if self._wide else ("I8xBxH", 16)
        table, numbers = self._tables[DT_SYMTAB], self._tables.get(DT_VERSYM)
        for index in indices:
            name, info, section = self._source.unpack(layout, table + index * width)
            if name and (binding := info >> 4) and bool(section) == defined:
                (number,) = self._source.unpack("H", numbers + 2 * index) if numbers else (0,)
                version, library, _ = self._versions.get(number & 0x7FFF, (None, None, False))
                yield Symbol(self._string(name), version, binding == STB_WEAK, library)

    def _hash_table(self) -> tuple[int, int | None, int]:
        """The first hashed symbol, where GNU's hashes are, and the number of symbols.

        GNU's table holds only exports, which the linker puts after the undefined symbols.
        """
        source, tables = self._source, self._tables
        if at := tables.get(DT_GNU_HASH):
            buckets, first, bloom = source.unpack("III", at)
            at += 16 + bloom * self._bits // 8
            last = max(source.words(at, source.symbol_count(buckets)), default=0)
            hashes = at + 4 * buckets
            if last >= max(first, 1):
                chain = islice(source.rows("I", hashes + 4 * (last - first)), MOST_ENTRIES)
                others = sum(1 for _ in takewhile(lambda row: not row[0] & 1, chain))
                return first, hashes, last + others + 1
        if at := tables.get(DT_HASH):
            return 0, None, source.unpack("I", at + 4)[0]
        # With no exports nothing records the count; linkers put the next table right after.
        start = tables[DT_SYMTAB]
        end = min((offset for offset in tables.values() if offset > start), default=start)
        return 0, None, (end - start) // (24 if self._wide else 16)


@lru_cache(maxsize=1 << 16)
def _gnu_hash(name: str) -> int:
    value = 5381
    for byte in os.fsencode(name):
        value = (value * 33 + byte) & 0xFFFFFFFF
    return value
