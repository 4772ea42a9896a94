"""The usual homes of libraries, from which the worker and the doctor both search."""

import os
import re
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from glob import iglob
from itertools import product
from pathlib import Path
from stat import S_ISDIR

from cudaward_doctor.installed.names import numbers
from cudaward_doctor.installed.surroundings import Surroundings, is_environment, site_of

OVERRIDE = "CUDAWARD_CUDA_HOME"

_TOOLKIT_FOLDERS = (".", "lib64", "lib", "targets/*/lib")
# Parts of a toolkit that no loader searches unless it is told to.
_TOOLKIT_CORNERS = (
    *("lib64/stubs", "lib/stubs", "targets/*/lib/stubs", "compat", "compat/lib*"),
    *("extras/CUPTI/lib*", "nvvm/lib*", "bin", "bin/x64", "Library/bin"),
)
_PACKAGE_FOLDERS = (".", "*", "*/lib", "*/lib64", "*/libs", "*/.libs", "*/.dylibs", "*/*/lib")
_HOME_VARIABLES = ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")
_OTHER_HOME_VARIABLES = (
    *("CUDA_ROOT", "CUDA_DIR", "CUDA_TOOLKIT_ROOT_DIR", "CUDAToolkit_ROOT", "CUDA_TOOLKIT_PATH"),
    *("CUDNN_HOME", "CUDNN_PATH", "CUDNN_ROOT", "CUDNN_INSTALL_PATH", "NCCL_HOME", "TENSORRT_HOME"),
)
_PATH_VARIABLES = ("DYLD_FALLBACK_LIBRARY_PATH", "LIBRARY_PATH")
_OTHER_TOOLKITS = (
    *("opt/cuda-*", "opt/cuda/[0-9]*", "opt/nvidia/cuda*", "usr/lib/cuda", "usr/local/cudnn*"),
    *("opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*", "opt/nvidia/hpc_sdk/*/*/math_libs/[0-9]*"),
    *("usr/local/TensorRT*", "opt/TensorRT*"),
    *("Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*", "Program Files/NVIDIA/CUDNN/v*"),
)
_SYSTEM_FOLDERS = (
    *("usr/lib/*-linux-gnu*", "lib/*-linux-gnu*", "usr/lib64", "lib64", "usr/lib", "lib"),
    *("usr/lib32", "usr/local/lib", "usr/local/lib64", "opt/homebrew/lib", "opt/local/lib"),
    *("usr/lib/*-linux-gnu*/stubs", "Windows/System32"),
)
_DRIVER_FOLDERS = (
    *("usr/lib/wsl/lib", "usr/lib/*-linux-gnu*/nvidia/*", "usr/lib*/nvidia*"),
    *("usr/local/nvidia/lib*", "run/opengl-driver/lib", "run/nvidia/driver/usr/lib/*-linux-gnu"),
    *(".singularity.d/libs", "var/lib/snapd/lib/gl", "usr/lib/*-linux-gnu*/tegra"),
)
# So much lives in these that being next to a file in one means nothing.
_CROWDED = re.compile(r"/(usr(/local)?(/lib\w*|/bin)?|lib\w*|tmp|var/tmp|opt|home|Users|mnt|srv)?")
_PROJECT_MARKS = (
    *(".git", ".hg", ".svn", "pyproject.toml", "setup.py", "requirements.txt", "environment.yml"),
    *("pyvenv.cfg", "conda-meta"),
)
# Names that tell of a folder's part in something larger.
_PART = re.compile(
    r"s?bin|\.?lib(s|32|64|exec|rary|raries)?|apps?|src|build|out|dist|debug|release|plugins?"
    r"|modules|scripts|tools|tests?|examples|python|native|vendor|deps|extras?|third.?party",
    re.IGNORECASE,
)
_UNREWARDING = re.compile(r"\..*|__pycache__|include|share|node_modules|python\d.*|.*-info")
_WALK_DEPTH = 3
_WALK_FOLDERS = 400


@dataclass(frozen=True)
class Place:
    label: str
    roots: tuple[Path, ...]
    folders: tuple[str, ...] = (".",)  # patterns under each root

    def existing(self) -> list[Path]:
        pairs = product(self.roots, self.folders)
        return [folder for root, pattern in pairs for folder in glob(root, pattern)]

    def files(self, pattern: str) -> list[Path]:
        found = (path for folder in self.existing() for path in glob(folder, pattern))
        return [path for path in found if os.path.exists(path)]


def toolkit_places(surroundings: Surroundings, wheel_folders: Iterable[Path]) -> Iterator[Place]:
    """Where a whole toolkit may be, best first. `wheel_folders` are the `nvidia` packages."""
    if override := surroundings.env.get(OVERRIDE):
        yield Place(OVERRIDE, (surroundings.on_disk(override),), (*_TOOLKIT_FOLDERS, "*/lib"))
    # Wheels in several folders of one sys.path are one installation.
    yield Place("NVIDIA's wheels", tuple(wheel_folders), ("*/lib",))
    for name in _HOME_VARIABLES:
        if home := surroundings.env.get(name):
            yield Place(name, (surroundings.on_disk(home),), _TOOLKIT_FOLDERS)
    for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        on_path = surroundings.folders_in(name)
        for folder in on_path:
            yield Place(name, (folder,))
        if len(on_path) > 1:  # cluster modules put cudart and cuBLAS in folders of their own
            yield Place(name, tuple(on_path))
    for folder in _system_toolkits(surroundings.root):
        yield Place("the system", (surroundings.openable(folder),), _TOOLKIT_FOLDERS)
    for folder in _cached_folders(surroundings):
        yield Place("ld.so's cache", (folder,))


def wheel_folders(surroundings: Surroundings) -> list[Path]:
    return [site / "nvidia" for site in surroundings.sites if os.path.isdir(site / "nvidia")]


def toolkit_homes(surroundings: Surroundings) -> list[Path]:
    """Folders that may have a toolkit's `bin` and `lib` in them."""
    variables = (OVERRIDE, *_HOME_VARIABLES, *_OTHER_HOME_VARIABLES)
    homes = [folder for name in variables for folder in surroundings.folders_in(name)]
    programs = os.pathsep.join(map(str, surroundings.folders_in("PATH")))
    if nvcc := shutil.which("nvcc", path=programs):
        homes.append(surroundings.real(nvcc).parent.parent)
    homes += _system_toolkits(surroundings.root)
    for pattern in _OTHER_TOOLKITS:
        homes += reversed(glob(surroundings.root, pattern))
    for home in surroundings.folders_in("HOME"):
        homes += glob(home, "cuda*")
    return [*dict.fromkeys(map(surroundings.real, homes)), *surroundings.prefixes]


def library_folders(surroundings: Surroundings, kind: str | None) -> Iterator[tuple[Path, str]]:
    """Every folder worth a look for a library of this format, once, and what led to it."""
    seen = set()
    for place in _all_places(surroundings, kind):
        for folder in place.existing():
            folder = surroundings.openable(folder)
            try:
                status = os.stat(folder)
            except OSError:
                continue
            if S_ISDIR(status.st_mode) and (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                yield folder, place.label


def glob(folder: Path, pattern: str) -> list[Path]:
    """In version order; no `**`. A link counts even if it leads nowhere, as under another root."""
    found = sorted(iglob(pattern, root_dir=folder))  # Path.glob takes several times as long
    return sorted((folder / each for each in found), key=lambda path: numbers(path.name))


def _all_places(surroundings: Surroundings, kind: str | None) -> Iterator[Place]:
    root, wheels = surroundings.root, tuple(wheel_folders(surroundings))
    yield from toolkit_places(surroundings, wheels)
    for name in (*_PATH_VARIABLES, *["PATH"] * (kind == "pe")):
        yield Place(name, tuple(surroundings.folders_in(name)))
    yield Place("NVIDIA's wheels", wheels, ("*/bin", "*/bin/*", "*/nvvm/lib*", "*/lib/*"))
    yield Place("the system", (root,), _SYSTEM_FOLDERS)
    yield Place("a driver's folder", (root,), _DRIVER_FOLDERS)
    homes = tuple(toolkit_homes(surroundings))
    yield Place("a toolkit", homes, _TOOLKIT_FOLDERS + _TOOLKIT_CORNERS)
    yield Place("a Python package", tuple(surroundings.sites), _PACKAGE_FOLDERS)
    for prefix in surroundings.prefixes:
        yield Place("the environment", _walk(prefix))
    # A path is often set one level too high or too low.
    for name in ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"):
        entries = tuple(surroundings.folders_in(name))
        yield Place(f"under {name}", entries, _TOOLKIT_FOLDERS + _TOOLKIT_CORNERS)
        yield Place(f"beside {name}", tuple(entry.parent for entry in entries), _TOOLKIT_FOLDERS)
    programs = (folder for folder in surroundings.folders_in("PATH") if folder.name == "bin")
    yield Place("beside PATH", tuple(folder.parent for folder in programs), ("lib64", "lib"))
    for path in map(surroundings.on_disk, surroundings.near):
        yield Place("nearby", _neighbourhood(path, surroundings))


def _system_toolkits(root: Path) -> list[Path]:
    newest_first = reversed(glob(root, "usr/local/cuda-*"))
    on_a_mac = reversed(glob(root, "Developer/NVIDIA/CUDA-*"))
    return [*glob(root, "usr/local/cuda"), *newest_first, *glob(root, "opt/cuda"), *on_a_mac]


def _cached_folders(surroundings: Surroundings) -> list[Path]:
    """Every layout of the cache ends in a table of NUL-terminated paths."""
    with suppress(OSError):
        cache = (surroundings.root / "etc/ld.so.cache").read_bytes()
        folders = re.findall(rb"\0(/[^\0]*)/lib(?:cu|nv)[^/\0]*(?=\0)", cache)
        return [surroundings.on_disk(os.fsdecode(folder)) for folder in dict.fromkeys(folders)]
    return []


def _neighbourhood(path: Path, surroundings: Surroundings) -> tuple[Path, ...]:
    folder = path if os.path.isdir(path) else path.parent
    site = site_of(folder)
    package = site / folder.relative_to(site).parts[0] if site and site != folder else None
    crowded = surroundings.folders_in("HOME")
    starts = [
        start
        for start in dict.fromkeys([folder, package or _whole(folder)])
        if start.is_relative_to(surroundings.root.absolute())
        and not _CROWDED.fullmatch(surroundings.as_seen(start))
        and start not in crowded
    ]
    return (folder, *(found for start in starts for found in _walk(start)))


def _whole(folder: Path) -> Path:
    """Folders side by side are strangers, unless something shows them to be parts of one."""
    if _is_project(folder):
        return folder
    is_part = _PART.fullmatch(folder.name) or _is_project(folder.parent)
    is_in_a_job = _is_private(folder.parent) and not _is_private(folder)
    return folder.parent if is_part or is_in_a_job else folder


def _is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _PROJECT_MARKS)


def _is_private(folder: Path) -> bool:
    """As a temporary folder is, which is made for one job."""
    with suppress(OSError):
        return not folder.stat().st_mode & 0o077
    return False


def _walk(start: Path) -> tuple[Path, ...]:
    """The nearest folders under `start`, but for other environments and other projects."""
    # A project inside a project is one that it has vendored.
    is_stranger = is_environment if _is_project(start) else _is_project
    found, waiting = list[Path](), deque([(start, 0)])
    while waiting and len(found) < _WALK_FOLDERS:
        folder, depth = waiting.popleft()
        if depth and is_stranger(folder):
            continue
        found.append(folder)
        if depth < _WALK_DEPTH:
            with suppress(OSError), os.scandir(folder) as entries:
                names = sorted(e.name for e in entries if e.is_dir(follow_symlinks=False))
                waiting += [(folder / n, depth + 1) for n in names if not _UNREWARDING.fullmatch(n)]
    return tuple(found)
