"""Questions to library files. One that cannot be read gives an empty answer."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from cudaward_doctor.binaries import BadBinary, Binary, read_binary
from cudaward_doctor.binaries.records import Symbol


def binary_at(path: str) -> Binary | None:
    with suppress(OSError, BadBinary):
        return read_binary(Path(path))
    return None


def exports(path: str, among: Collection[str] | None = None) -> list[Symbol]:
    with suppress(OSError, BadBinary):
        return list(read_binary(Path(path)).defined_symbols(among))
    return []


def dependencies(path: str, loaded: Iterable[str]) -> list[str]:
    """The files among `loaded` that serve the needs of `path`, nearest first."""
    binaries = {file: binary_at(file) for file in [path, *loaded]}
    by_name: dict[str, str] = {}
    for file, binary in binaries.items():
        for name in filter(None, [binary.name if binary else None, file]):
            by_name.setdefault(os.path.basename(name), file)
    found = [path]
    for file in found:
        binary = binaries[file]
        served = (by_name.get(os.path.basename(need)) for need in binary.needs) if binary else ()
        found += [each for each in dict.fromkeys(served) if each and each not in found]
    return found[1:]
