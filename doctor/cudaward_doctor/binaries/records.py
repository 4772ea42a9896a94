"""What the three readers return."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from cudaward_doctor.binaries.source import Source, opened

Version = tuple[int, ...]


class Symbol(NamedTuple):
    name: str
    version: str | None = None  # ELF only
    weak: bool = False
    library: str | None = None  # of an undefined symbol: the need that is expected to define it


class SymbolTable(Protocol):
    def defined(self, among: Collection[str] | None) -> Iterator[Symbol]:
        """A format that has an index may leave out those that are not `among` these."""

    def undefined(self) -> Iterator[Symbol]: ...


@dataclass(frozen=True)
class Binary:
    path: Path
    format: str  # "elf", "mach-o" or "pe"
    architectures: tuple[str, ...]  # "x86_64", "arm64" (Mach-O, PE), "aarch64" (ELF), "i386"...
    architecture: str  # of the slice that the other fields describe
    bits: int
    kind: str  # "library", "executable", "bundle" or "object"
    size: int
    expected_size: int  # where the last part that the loader maps ends
    name: str | None = None  # SONAME or install name
    needs: tuple[str, ...] = ()  # may be lost from a truncated file
    optional: frozenset[str] = frozenset()  # the needs that are weak or delay-loaded
    rpaths: tuple[str, ...] = ()
    runpaths: tuple[str, ...] = ()
    has_gpu_code: bool | None = None  # compiled CUDA kernels; None if the file does not say
    symbols: Callable[[Source], SymbolTable] | None = field(default=None, compare=False)

    # ELF
    interpreter: str | None = None
    versions_defined: tuple[str, ...] = ()
    versions_needed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by need
    executable_stack: bool = False
    static_tls: bool = False
    tls_size: int = 0
    no_default_folders: bool = False
    no_dlopen: bool = False
    x86_level: int = 0  # the x86-64-vN that the file says it needs

    # Mach-O
    reexports: tuple[str, ...] = ()
    compatibility: Version = ()
    compatibility_needed: Mapping[str, Version] = field(default_factory=dict)  # by need
    minimum_os: Version = ()
    sdk: Version = ()
    signed: bool = False
    restricted: bool = False  # dyld ignores its variables in this program

    @property
    def truncated(self) -> bool:
        return self.size < self.expected_size

    def defined_symbols(self, among: Collection[str] | None = None) -> Iterator[Symbol]:
        """The exports, or only those with these names, which is far quicker.

        Like `undefined_symbols`, it reads the file again, and may raise BadBinary or OSError.
        """
        if self.symbols:
            with opened(self.path) as source:
                found = self.symbols(source).defined(among)
                yield from (symbol for symbol in found if among is None or symbol.name in among)

    def undefined_symbols(self) -> Iterator[Symbol]:
        if self.symbols:
            with opened(self.path) as source:
                yield from self.symbols(source).undefined()
