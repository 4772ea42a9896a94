"""The machine that a file would be loaded on: this one, or a copy of another under a root.

Paths are strings, since the loaders do not tidy `..` away. A "local" path can be opened here;
an "inner" path is the same file as the other machine would name it.
"""

import errno
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from cudaward_doctor.installed.surroundings import real_under

NATIVE_FORMAT = {"darwin": "mach-o", "win32": "pe"}.get(sys.platform, "elf")


@dataclass(frozen=True)
class Machine:
    env: Mapping[str, str]
    root: str  # "" for this machine
    cwd: str  # local

    def holds(self, local: str) -> bool:
        return f"{local}/".startswith(f"{self.root}/")

    def local(self, path: str) -> str:
        """A path that already leads into the root is taken as it is."""
        if not path.startswith("/"):
            return os.path.join(self.cwd, path) if path else self.cwd
        return path if self.holds(path) else self.root + path

    def inner(self, local: str) -> str:
        return (local.removeprefix(self.root) or "/") if self.holds(local) else local

    def real(self, local: str) -> str:
        if not self.root or not self.holds(local):
            return os.path.realpath(local)
        return real_under(self.root, local)

    def folder_of(self, local: str | os.PathLike[str]) -> str:
        """The one that really holds the file."""
        return os.path.dirname(self.real(os.fspath(local)))

    def openable(self, local: str) -> str:
        """The path to open. The system follows links itself, unless there is a root."""
        if not self.root:
            return local
        if os.path.islink(real := self.real(local)):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), local)
        return real

    def exists(self, path: str) -> bool:
        return os.path.exists(self.real(self.local(path)))

    def is_file(self, local: str) -> bool:
        return os.path.isfile(self.real(local))

    def contents(self, path: str, most: int = 16 << 20) -> bytes:
        """Of a small file that a machine may well lack."""
        real = self.real(self.local(path))
        if not os.path.isfile(real) or not os.access(real, os.R_OK):
            return b""
        with open(real, "rb") as file:
            return file.read(most)
