"""PE: Windows programs, DLLs and .pyd files."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice, takewhile

from cudaward_doctor.binaries.records import Binary, Symbol
from cudaward_doctor.binaries.source import MOST_ENTRIES, Source

MAGIC = b"MZ"

_MACHINES = {0x14C: "i386", 0x8664: "x86_64", 0xAA64: "arm64", 0x1C4: "arm"}
_BITS = {0x10B: 32, 0x20B: 64}
_EXPORTS, _IMPORTS, _DELAYED_IMPORTS = 0, 1, 13
_MOST_SECTIONS = 96
IMAGE_FILE_DLL = 0x2000


class Pe:
    def __init__(self, source: Source) -> None:
        self._source = source
        (header,) = source.unpack("I", 0x3C)
        signature, machine, count, length, self._flags, magic = source.unpack("4sHH12xHHH", header)
        if signature != b"PE\0\0" or magic not in _BITS or count > _MOST_SECTIONS:
            raise source.damaged("its PE header is invalid")
        self._architecture = _MACHINES.get(machine, f"machine {machine:#x}")
        self._bits = _BITS[magic]
        # Each one's name, address, size and offset.
        self._sections = list(source.rows("8s4xIII16x", header + 24 + length, count))
        at = header + 24 + (108 if self._bits == 64 else 92)
        rows = source.rows("I4x", at + 4, min(16, *source.unpack("I", at)))
        self._directories = {index: address for index, (address,) in enumerate(rows) if address}

    def read(self) -> Binary:
        ends = (offset + size for _, _, size, offset in self._sections if size)
        binary = Binary(
            self._source.path,
            "pe",
            (self._architecture,),
            self._architecture,
            self._bits,
            kind="library" if self._flags & IMAGE_FILE_DLL else "executable",
            size=self._source.size,
            expected_size=max(ends, default=0),
        )
        if binary.truncated:
            return binary
        needs = [self._string(name) for (_, name, _) in self._descriptors(_IMPORTS, "I8xII")]
        delayed = [
            self._string(name)
            for is_relative, name in self._descriptors(_DELAYED_IMPORTS, "II24x")
            if is_relative & 1  # Visual C++ 6 wrote absolute addresses
        ]
        own_name, _, _ = self._exports()
        return replace(
            binary,
            name=self._string(own_name) if own_name else None,
            needs=tuple(dict.fromkeys(needs + delayed)),
            optional=frozenset(delayed) - frozenset(needs),
            has_gpu_code=any(name == b".nv_fatb" for name, *_ in self._sections),
            symbols=Pe,
        )

    def defined(self, among: Collection[str] | None) -> Iterator[Symbol]:
        _, count, names = self._exports()
        table = self._offset(names) if count else 0
        for address in self._source.words(table, self._source.symbol_count(count)):
            yield Symbol(self._string(address))

    def undefined(self) -> Iterator[Symbol]:
        """Those imported by name. The top bit marks an import by number."""
        layout = "Q" if self._bits == 64 else "I"
        for lookups, name, addresses in self._descriptors(_IMPORTS, "I8xII"):
            library = self._string(name)
            entries = self._source.rows(layout, self._offset(lookups or addresses))
            for (entry,) in takewhile(any, entries):
                if not entry >> self._bits - 1:
                    yield Symbol(self._string(entry + 2), library=library)

    def _exports(self) -> tuple[int, ...]:
        """The address of the file's own name, how many names it exports, and their address."""
        address = self._directories.get(_EXPORTS)
        return self._source.unpack("12xI8xI4xI", self._offset(address)) if address else (0, 0, 0)

    def _descriptors(self, directory: int, layout: str) -> Iterator[tuple[int, ...]]:
        if address := self._directories.get(directory):
            rows = self._source.rows(layout, self._offset(address))
            yield from takewhile(any, islice(rows, MOST_ENTRIES))

    def _offset(self, address: int) -> int:
        for _, start, size, offset in self._sections:
            if 0 <= address - start < size:
                return int(offset + address - start)
        raise self._source.damaged("its imports or exports point outside the file")

    def _string(self, address: int) -> str:
        return self._source.string(self._offset(address))
