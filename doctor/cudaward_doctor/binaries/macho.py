"""Mach-O, thin or fat."""

from collections.abc import Collection, Iterator
from copy import copy
from functools import partial

from cudaward_doctor.binaries.records import Binary, Symbol, Version
from cudaward_doctor.binaries.source import MOST_ENTRIES, Source

_THIN = {
    b"\xcf\xfa\xed\xfe": ("<", 64),
    b"\xce\xfa\xed\xfe": ("<", 32),
    b"\xfe\xed\xfa\xcf": (">", 64),
    b"\xfe\xed\xfa\xce": (">", 32),
}
_FAT = {b"\xca\xfe\xba\xbe": "I4xII4x", b"\xca\xfe\xba\xbf": "I4xQQ8x"}
MAGICS = (*_THIN, *_FAT)

_CPUS = {7: "i386", 0x1000007: "x86_64", 12: "arm", 0x100000C: "arm64", 18: "ppc"}
_KINDS = {2: "executable", 6: "library", 8: "bundle"}
_MOST_SLICES = 30  # a Java class has the same magic number, and then a version of 45 or more
LC_SEGMENT, LC_SYMTAB, LC_DYSYMTAB, LC_LOAD_DYLIB, LC_ID_DYLIB = 1, 2, 0xB, 0xC, 0xD
LC_SEGMENT_64, LC_CODE_SIGNATURE, LC_VERSION_MIN_MACOSX, LC_BUILD_VERSION = 0x19, 0x1D, 0x24, 0x32
LC_LOAD_WEAK_DYLIB, LC_RPATH, LC_REEXPORT_DYLIB = 0x80000018, 0x8000001C, 0x8000001F
LC_LAZY_LOAD_DYLIB, LC_LOAD_UPWARD_DYLIB = 0x20, 0x80000023
_OPTIONAL = (LC_LOAD_WEAK_DYLIB, LC_LAZY_LOAD_DYLIB)
_NEEDS = (LC_LOAD_DYLIB, LC_REEXPORT_DYLIB, LC_LOAD_UPWARD_DYLIB, *_OPTIONAL)
MH_TWOLEVEL, N_WEAK_REF, N_WEAK_DEF = 0x80, 0x40, 0x80
CS_RESTRICT, CS_RUNTIME = 0x800, 0x10000
_ALLOWS_VARIABLES = b"com.apple.security.cs.allow-dyld-environment-variables"


def read(source: Source, architecture: str | None) -> Binary:
    layout = _FAT.get(source.read(0, 4))
    if layout is None:
        return _Slice(source, 0).read((), 0)
    source.order = ">"
    (count,) = source.unpack("I", 4)
    if not 0 < count <= _MOST_SLICES:
        raise source.bad("junk", "is a Java class, or a fat Mach-O with a damaged header")
    slices = {_cpu(cpu): (start, size) for cpu, start, size in source.rows(layout, 8, count)}
    chosen = next(name for name in (architecture, "x86_64", "arm64", *slices) if name in slices)
    start, size = slices[chosen]
    return _Slice(source, start).read(tuple(slices), start + size)


def _cpu(number: int) -> str:
    return _CPUS.get(number, f"cpu {number:#x}")


def _version(packed: int) -> Version:
    return packed >> 16, packed >> 8 & 0xFF, packed & 0xFF


class _Slice:
    def __init__(self, source: Source, start: int) -> None:
        self._source, self._start = source, start
        if (magic := source.read(start, 4)) not in _THIN:
            raise source.damaged("a slice of this fat file is no Mach-O")
        source.order, self._bits = _THIN[magic]
        self._cpu, self._type, count, length, self._flags = source.unpack("4xI4xIIII", start)
        self._commands: list[tuple[int, int]] = []  # type, offset
        at = start + (32 if self._bits == 64 else 28)
        end = at + length
        for _ in range(count):
            command, size = source.unpack("II", at)
            if size < 8 or at + size > end or count > MOST_ENTRIES:
                raise source.damaged("its load commands are malformed")
            self._commands.append((command, at))
            at += size

    def read(self, architectures: tuple[str, ...], end: int) -> Binary:
        segments = [
            self._source.unpack(layout, at)
            for command, layout in ((LC_SEGMENT_64, "8x16s16xQQ"), (LC_SEGMENT, "8x16s8xII"))
            for at in self._all(command)
        ]
        end = max([end, *(self._start + offset + size for _, offset, size in segments if size)])
        needs = list(self._all(*_NEEDS))
        identity = next(self._all(LC_ID_DYLIB), None)
        built = self._first(LC_BUILD_VERSION, "12xII") or self._first(LC_VERSION_MIN_MACOSX, "8xII")
        kind = _KINDS.get(self._type, "object")
        restricted = any(name.rstrip(b"\0") == b"__RESTRICT" for name, _, _ in segments)
        whole = end <= self._source.size
        has_symbols = whole and any(self._all(LC_SYMTAB)) and any(self._all(LC_DYSYMTAB))
        return Binary(
            self._source.path,
            "mach-o",
            architectures or (_cpu(self._cpu),),
            _cpu(self._cpu),
            self._bits,
            kind,
            self._source.size,
            expected_size=end,
            name=self._text(identity) if identity else None,
            needs=tuple(map(self._text, needs)),
            optional=frozenset(self._texts(*_OPTIONAL)),
            rpaths=self._texts(LC_RPATH),
            has_gpu_code=any(name.startswith(b"__NV_CUDA") for name, _, _ in segments),
            symbols=partial(_Slice, start=self._start) if has_symbols else None,
            reexports=self._texts(LC_REEXPORT_DYLIB),
            compatibility=self._compatibility(identity) if identity else (),
            compatibility_needed={self._text(at): self._compatibility(at) for at in needs},
            minimum_os=_version(built[0]) if built else (),
            sdk=_version(built[1]) if built else (),
            signed=any(self._all(LC_CODE_SIGNATURE)),
            restricted=kind == "executable" and (restricted or (whole and self._hardened())),
        )

    def _all(self, *wanted: int) -> Iterator[int]:
        return (at for command, at in self._commands if command in wanted)

    def _first(self, command: int, layout: str) -> tuple[int, ...]:
        return next((self._source.unpack(layout, at) for at in self._all(command)), ())

    def _text(self, at: int) -> str:
        return self._source.string(at + self._source.unpack("8xI", at)[0])

    def _texts(self, *commands: int) -> tuple[str, ...]:
        return tuple(map(self._text, self._all(*commands)))

    def _compatibility(self, at: int) -> Version:
        return _version(*self._source.unpack("20xI", at))

    def _hardened(self) -> bool:
        """Whether the signature makes dyld ignore its variables."""
        signature = self._first(LC_CODE_SIGNATURE, "8xI")
        if not signature:
            return False
        source, start = copy(self._source), self._start + signature[0]
        source.order = ">"  # in a signature, whatever the processor's is
        (count,) = source.unpack("8xI", start)
        blobs = dict(source.rows("II", start + 12, min(count, MOST_ENTRIES)))
        directory, entitlements = blobs.get(0), blobs.get(5)
        flags = source.unpack("12xI", start + directory)[0] if directory else 0
        if flags & CS_RUNTIME and entitlements:
            (length,) = source.unpack("4xI", start + entitlements)
            if _ALLOWS_VARIABLES in source.read(start + entitlements, min(length, 1 << 16)):
                flags &= ~CS_RUNTIME
        return bool(flags & (CS_RESTRICT | CS_RUNTIME))

    def defined(self, among: Collection[str] | None) -> Iterator[Symbol]:
        for name, flags in self._symbols(*self._first(LC_DYSYMTAB, "16xII")):
            yield Symbol(name, weak=bool(flags & N_WEAK_DEF))

    def undefined(self) -> Iterator[Symbol]:
        needs = self._texts(*_NEEDS)[:253] if self._flags & MH_TWOLEVEL else ()
        by_ordinal = dict(enumerate(needs, 1))
        for name, flags in self._symbols(*self._first(LC_DYSYMTAB, "24xII")):
            yield Symbol(name, None, bool(flags & N_WEAK_REF), by_ordinal.get(flags >> 8))

    def _symbols(self, first: int, count: int) -> Iterator[tuple[str, int]]:
        source = self._source
        table, strings = (self._start + offset for offset in self._first(LC_SYMTAB, "8xI4xI"))
        layout, width = ("I2xH8x", 16) if self._bits == 64 else ("I2xH4x", 12)
        for name, flags in source.rows(layout, table + first * width, source.symbol_count(count)):
            yield source.string(strings + name), flags
