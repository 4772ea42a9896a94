"""Reads ELF, Mach-O and PE files on any system, and never loads one.

Only headers and the tables asked for are read, so a library's size costs nothing.
"""

import os
import re

from cudaward_doctor.binaries import elf, macho, pe
from cudaward_doctor.binaries.records import Binary, Symbol
from cudaward_doctor.binaries.source import BadBinary, Source, opened

__all__ = ["BadBinary", "Binary", "Symbol", "read_binary"]

_LONGEST_PATH, _LONGEST_FILE_NAME = 4096, 255

# How a file that is no binary starts, the kind of fault, and what the file is.
_IMPOSTORS = (
    (rb"\Z", "empty", "is empty"),
    (rb"version https://git-lfs", "lfs-pointer", "is a Git LFS pointer, not the file itself"),
    (rb"(?s)(/\*.*\*/\s*)?(GROUP|INPUT|OUTPUT_FORMAT)\s*\(", "text", "is a linker script"),
    (rb"--- !tapi", "text", "is a text stub, which only the linker reads"),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "text", "is a web page, as a failed download leaves"),
    (rb"#!", "text", "is a script"),
    (rb"[\w./+-]+\.(so[.\d]*|dylib)\n?\Z|IntxLNK|XSym\n", "flat-link", "is a link saved as text"),
    (rb"!<arch>\n", "junk", "is a static archive"),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd", "junk", "is a compressed archive"),
    (rb"\0+\Z", "junk", "starts with nothing but zeros, as an interrupted write leaves"),
    (rb"[\t\n\r -~]+\Z", "text", "is text"),
)


def read_binary(path: str | os.PathLike[str], architecture: str | None = None) -> Binary:
    """Raises BadBinary or OSError. `architecture` chooses among the slices of a fat Mach-O."""
    with opened(path) as source:
        start = source.read(0, min(source.size, 512))
        if start.startswith(elf.MAGIC):
            binary = elf.Elf(source).read()
        elif start.startswith(macho.MAGICS):
            binary = macho.read(source, architecture)
        elif start.startswith(pe.MAGIC):
            binary = pe.Pe(source).read()
        else:
            raise _impostor(source, start)
    for name in (binary.name or "", *binary.needs, *binary.rpaths, *binary.runpaths):
        if len(name) > _LONGEST_PATH or len(name.rpartition("/")[2]) > _LONGEST_FILE_NAME:
            raise source.damaged("it names a file that no system could have")
    return binary


def _impostor(source: Source, start: bytes) -> BadBinary:
    for pattern, kind, reason in _IMPOSTORS:
        if re.match(pattern, start):
            return source.bad(kind, reason)
    return source.bad("junk", f"is not ELF, Mach-O or PE: it starts with {start[:8].hex(' ')}")
