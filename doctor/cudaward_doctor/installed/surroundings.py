"""Where to look for what is installed."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cudaward_doctor.installed import commands
from cudaward_doctor.installed.variables import entries

_SITE_NAMES = ("site-packages", "dist-packages")
_SITE_PATTERNS = ("lib/python*/site-packages", "lib/python3/dist-packages", "Lib/site-packages")
_ASK_SECONDS = 10
_MOST_LINKS = 40
# For Python 2.7 too. The working directory goes first, lest a json.py there be run.
_PRINT_PATH = (
    "import sys; sys.path[:] = filter(None, sys.path); import json; print(json.dumps(sys.path))"
)


@dataclass(frozen=True)
class Surroundings:
    """Paths in `env`, `sys_path` and `near` may be given as seen from inside `root`, or outside."""

    env: Mapping[str, str]
    python: str | None
    sys_path: tuple[str, ...]
    root: Path = Path("/")
    near: tuple[Path, ...] = ()  # files or folders whose neighbourhood is searched too

    @cached_property
    def is_this_machine(self) -> bool:
        return self.root == Path("/")

    def on_disk(self, path: str | Path) -> Path:
        """Where we can open what a program under `root` calls `path`."""
        path, root = Path(os.path.abspath(path)), self.root.absolute()
        return path if path.is_relative_to(root) else root / path.relative_to("/")

    def as_seen(self, path: str | Path) -> str:
        """The reverse of `on_disk`, for variables and commands."""
        return str("/" / self.on_disk(path).relative_to(self.root.absolute()))

    def real(self, path: str | Path) -> Path:
        """Follow links, of which the absolute ones lead back into `root`."""
        if self.is_this_machine:
            return Path(os.path.realpath(path))
        return Path(real_under(str(self.root.absolute()), str(self.on_disk(path))))

    def openable(self, path: Path) -> Path:
        """Our system would follow a link out of another `root`."""
        return path if self.is_this_machine else self.real(path)

    def folders_in(self, variable: str) -> list[Path]:
        return [self.on_disk(entry) for entry in entries(self.env, variable)]

    @cached_property
    def sites(self) -> list[Path]:
        """The folders that hold Python packages, the first to be imported from first."""
        around = (site_of(self.on_disk(path)) for path in self.near)
        sites = [*(self.on_disk(entry) for entry in self.sys_path if entry), *filter(None, around)]
        return [site for site in dict.fromkeys(sites) if os.path.isdir(site)]

    @cached_property
    def prefixes(self) -> list[Path]:
        """The virtual and conda environments in play."""
        found = [prefix for site in self.sites if (prefix := prefix_of(site))]
        if self.python and os.sep in self.python:
            found.insert(0, self.on_disk(self.python).parent.parent)
        found += self.folders_in("CONDA_PREFIX") + self.folders_in("VIRTUAL_ENV")
        return [prefix for prefix in dict.fromkeys(found) if is_environment(prefix)]


def surroundings_of(
    env: Mapping[str, str],
    python: str | None = None,
    root: Path = Path("/"),
    near: Iterable[Path] = (),
) -> Surroundings:
    """Ask `python` for its path. With none, or one that cannot start, go by the usual layout."""
    if python and root == Path("/"):
        python = os.path.abspath(shutil.which(python, path=env.get("PATH")) or python)
    bare = Surroundings(env, python, (), root, tuple(near))
    sys_path = _ask(python, env) if python and bare.is_this_machine else None
    if sys_path is None:
        sites = (site for p in bare.prefixes for each in _SITE_PATTERNS for site in p.glob(each))
        sys_path = [*entries(env, "PYTHONPATH"), *map(str, sites)]
    return Surroundings(env, python, tuple(sys_path), root, bare.near)


def real_under(root: str, path: str) -> str:
    """Follow the links of a path inside `root` as its own machine would, so none leads out."""

    def parts(path: str) -> list[str]:
        return f"{path}/".removeprefix(f"{root}/").split("/")[::-1]

    done, pending, links = root, parts(path), 0
    while pending:
        part = pending.pop()
        if part == "..":
            done = done if done == root else os.path.dirname(done)
        elif os.path.islink(f"{done}/{part}"):
            if (links := links + 1) > _MOST_LINKS:
                return f"{done}/{part}"
            target = os.readlink(f"{done}/{part}")
            done = root if target.startswith("/") else done
            pending += parts(target)
        elif part not in ("", "."):
            done = f"{done}/{part}"
            if not os.path.exists(done):
                return "/".join([done, *filter(None, reversed(pending))])
    return done


def read_text(path: Path) -> str:
    """Empty for what is not a readable, regular file."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes()) if path.is_file() else ""
    return ""


def is_python(program: str, env: Mapping[str, str]) -> bool:
    """One that is named as a Python is one, even if a broken environment keeps it from starting."""
    return "python" in os.path.basename(program).lower() or _ask(program, env) is not None


def is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def site_of(path: Path) -> Path | None:
    """The folder of packages that `path` is in, which may be an unpacked wheel."""
    folders = (path, *path.parents)
    named = (folder for folder in folders if folder.name in _SITE_NAMES)
    unpacked = (folder for folder in folders[:-2] if any(folder.glob("*.dist-info")))
    with suppress(OSError):
        return next(named, None) or next(unpacked, None)
    return None


def prefix_of(site: Path) -> Path | None:
    return next(filter(is_environment, site.parents[:3]), None)


def _ask(python: str, env: Mapping[str, str]) -> list[str] | None:
    # What breaks the user's program must not break this question.
    quiet = {name: value for name, value in env.items() if name not in ("LD_PRELOAD", "LD_DEBUG")}
    path = commands.json_from([python, "-B", "-c", _PRINT_PATH], quiet, _ASK_SECONDS)
    if isinstance(path, list):
        return [str(entry) for entry in path]
    return sys.path[1:] if python == sys.executable else None
