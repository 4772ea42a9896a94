"""Every file on disk of a library, in any version or spelling."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cudaward_doctor.binaries import BadBinary, read_binary
from cudaward_doctor.installed import catalog, names, places
from cudaward_doctor.installed.names import LibraryName
from cudaward_doctor.installed.surroundings import Surroundings

_LIBRARY_FILE = re.compile(r"\.(so|dylib|dll)\b", re.IGNORECASE)
# A real driver has tens of megabytes. Its stub has as many functions, and nothing in them.
_LARGEST_STUB = 1 << 20
_FEWEST_STUB_FUNCTIONS = 200


@dataclass(frozen=True)
class Copy:
    path: Path
    real: Path  # where its links lead
    place: str  # what led to its folder, such as "CUDA_HOME"
    format: str | None = None
    architectures: tuple[str, ...] = ()
    soname: str | None = None  # or a Mach-O install name
    fault: str | None = None  # "dangling", "unreadable" or "corrupt"
    detail: str = ""  # of the fault
    is_stub: bool = False
    needs: tuple[str, ...] = ()

    @property
    def name(self) -> LibraryName:
        return names.parse(self.path.name)

    @property
    def identity(self) -> LibraryName:
        """What the file calls itself, which no link or renaming changes."""
        for label in (self.soname, self.real.name):
            if label and (name := names.parse(label)).version:
                return name
        return self.name

    @property
    def version(self) -> str:
        """The fullest that any of its names gives."""
        versions = (names.parse(self.real.name).version, self.identity.version)
        return names.dotted(max(versions, key=len))


def copies_of(name: str, surroundings: Surroundings, also: Iterable[Path] = ()) -> list[Copy]:
    """`name` is a file name, a path or a stem such as "cudart". Each link is a copy of its own."""
    wanted = names.parse(name)
    return _search(lambda found: found.stem == wanted.stem, surroundings, wanted, also)


def sound_copies(name: str, surroundings: Surroundings) -> list[Copy]:
    """Those that the loader could take under this very name."""
    copies = (each for each in copies_of(name, surroundings) if not (each.fault or each.is_stub))
    return [each for each in copies if names.parse(name).is_spelled(each.path.name)]


def cuda_copies(surroundings: Surroundings) -> list[Copy]:
    """Of the driver's two public libraries, and of all that the catalog knows."""

    def is_wanted(name: LibraryName) -> bool:
        return name.stem in ("cuda", "nvidia-ml") or catalog.component_of(name) is not None

    return _search(is_wanted, surroundings)


def examine(path: Path, surroundings: Surroundings, place: str = "") -> Copy:
    real = surroundings.real(path)
    try:
        binary = read_binary(real)
    except PermissionError:
        return Copy(path, real, place, fault="unreadable", detail="this user may not read it")
    except BadBinary as error:
        return Copy(path, real, place, fault="corrupt", detail=f"it {error.reason}")
    except OSError as error:
        if os.path.islink(path) and not os.path.exists(real):
            detail = f"it is a link to {os.readlink(path)}, which leads nowhere"
            return Copy(path, real, place, fault="dangling", detail=detail)
        return Copy(path, real, place, fault="corrupt", detail=error.strerror or str(error))
    return Copy(
        path,
        real,
        place,
        binary.format,
        tuple(binary.architectures),
        binary.name,
        fault="corrupt" if binary.truncated else None,
        detail="it is cut short" if binary.truncated else "",
        is_stub=_is_stub(real),
        needs=binary.needs,
    )


def _search(
    is_wanted: Callable[[LibraryName], bool],
    surroundings: Surroundings,
    sought: LibraryName | None = None,
    also: Iterable[Path] = (),
) -> list[Copy]:
    given = ((folder, "the search path") for folder in also)
    usual = places.library_folders(surroundings, sought.format if sought else None)
    copies: dict[Path, Copy] = {}
    for folder, place in chain(given, usual):
        here = surroundings.openable(folder)
        try:
            files = sorted(filter(_LIBRARY_FILE.search, os.listdir(here)))
        except OSError:  # a folder may let us in and not let us list it
            files = [sought.file] if sought and os.path.lexists(here / sought.file) else []
        for file in (x for x in files if (name := names.parse(x)).format and is_wanted(name)):
            if (real := surroundings.real(folder) / file) not in copies:
                copies[real] = examine(folder / file, surroundings, place)
    return list(copies.values())


def _is_stub(path: Path) -> bool:
    if path.parent.name == "stubs":
        return True
    with suppress(OSError):
        if path.name.startswith("libcuda.") and path.stat().st_size < _LARGEST_STUB:
            functions = set(re.findall(rb"\0(cu[A-Z]\w+)", path.read_bytes()))
            return len(functions) > _FEWEST_STUB_FUNCTIONS
    return False
