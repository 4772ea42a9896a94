"""glibc's ld.so. A name with a slash is opened as it is. Any other is looked for in:

1. the libraries already loaded, by SONAME or by the name that they were asked for by;
2. if the requester has no RUNPATH: its RPATH, that of each file that led to it, the program's;
3. LD_LIBRARY_PATH;
4. the requester's own RUNPATH;
5. /etc/ld.so.cache;
6. the default folders.
"""

import os
import re
import stat
from collections.abc import Iterable, Iterator

from cudaward_doctor.binaries import Binary
from cudaward_doctor.installed.names import GLIBC, dotted
from cudaward_doctor.loaders.glibc import Glibc, architectures_of
from cudaward_doctor.loaders.machine import Machine
from cudaward_doctor.loaders.model import Model
from cudaward_doctor.loaders.tree import Candidate, Node

# Every Linux has these. All their symbols have versions, which say where each comes from.
SYSTEM_LIBRARY = re.compile(rf"{GLIBC.pattern}|lib(stdc\+\+|gcc_s)\.so\.\d+")
_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")
# What make, a shell or a port from macOS leaves of $ORIGIN.
_MANGLED_ORIGIN = re.compile(
    r"""["'\\$]*[({]?O?RIGIN\b[)}]?|\d+ORIGIN|@loader_path|@executable_path|(?=/\.\.)"""
)
_NO_DEFAULT_FOLDERS = "the requester was linked with -z nodefaultlib"


class LdSo(Model):
    kind, format, variable = "ld.so", "elf", "LD_LIBRARY_PATH"
    breadth_first = True

    def __init__(self, machine: Machine, subject: Binary, program: Binary | None) -> None:
        super().__init__(machine, subject, program)
        runnable = architectures_of(machine)
        if runnable and self.architecture not in runnable:
            self.architecture = runnable[0]
        self.glibc = Glibc(machine, self.architecture, program.interpreter if program else None)
        self.has_libc = bool(self.glibc.cached("libc.so.6")) or any(
            machine.exists(f"{folder}/libc.so.6") for folder in self.glibc.folders
        )
        if program:
            self.stripped = _why_secure(program, machine)

    def describe(self) -> str:
        return f"ld.so of glibc {dotted(self.glibc.version)}" if self.glibc.version else "ld.so"

    def aliases(self, node: Node) -> list[str]:
        soname = node.binary and node.binary.name
        return [name for name in (soname, "$" not in node.name and node.name) if name]

    def preloads(self) -> list[str]:
        listed = re.sub(rb"#.*", b"", self.machine.contents("/etc/ld.so.preload"))
        variable = "" if self.stripped else self.machine.env.get("LD_PRELOAD", "")
        return f"{variable} {os.fsdecode(listed)}".replace(":", " ").split()

    def search_path(self, variable: str | None = None) -> list[str]:
        return [part for entry in super().search_path(variable) for part in entry.split(";")]

    def folder(self, entry: str) -> str:
        return self._expanded(entry, self._origin(None))

    def candidates(self, name: str, requester: Node) -> Iterator[Candidate]:
        assert requester.binary
        if "/" in name:
            yield Candidate(self._expanded(name, self._origin(requester)), "named by its path")
            return
        if not requester.binary.runpaths:
            for holder in [*requester.lineage(), Node("", binary=self.program)]:
                if holder.binary and not holder.binary.runpaths:
                    yield from self._run_path(name, holder)
        for folder in map(self.folder, self.search_path()):
            if self.stripped:
                yield Candidate(f"{folder}/{name}", self.variable, self.stripped)
            else:
                yield from self._within([folder], name, self.variable)
        if requester.binary.runpaths:
            yield from self._run_path(name, requester)
        yield from self._within(self.added_folders, name, "RPATH of its wheel's modules")
        barred = _NO_DEFAULT_FOLDERS if requester.binary.no_default_folders else ""
        if cached := self.glibc.cached(name):
            is_default = cached.startswith(tuple(f"{folder}/" for folder in self.glibc.folders))
            yield Candidate(self.machine.local(cached), "ld.so.cache", barred * is_default)
        defaults = map(self.machine.local, self.glibc.folders)
        yield from self._within(defaults, name, "default folder", barred)
        if not self.has_libc and SYSTEM_LIBRARY.fullmatch(name):
            yield Candidate(name, "part of Linux", assumed=True)
        yield from self._not_inherited(name, requester)

    def _not_inherited(self, name: str, requester: Node) -> Iterator[Candidate]:
        """Files that a run path further up would reach, if it applied here."""
        for holder in list(requester.lineage())[1:]:
            assert holder.binary and requester.binary
            if holder.binary.runpaths:
                why = "a RUNPATH serves only that file's own needs"
            elif requester.binary.runpaths:
                why = f"{requester.leaf} has a RUNPATH, which turns every RPATH off"
            else:
                continue
            candidates = self._run_path(name, holder, why)
            yield from (each for each in candidates if self.machine.is_file(each.path))

    def _run_path(self, name: str, holder: Node, ignored: str = "") -> Iterator[Candidate]:
        """A file's RUNPATH turns its own RPATH off."""
        assert holder.binary
        entries, origin = holder.binary.runpaths or holder.binary.rpaths, self._origin(holder)
        rule = f"{'RUNPATH' if holder.binary.runpaths else 'RPATH'} of {holder.binary.path.name}"
        folders = (self._expanded(entry, origin) for entry in entries if entries != ("",))
        return self._within(folders, name, rule, ignored)

    def _within(
        self, folders: Iterable[str], name: str, rule: str, ignored: str = ""
    ) -> Iterator[Candidate]:
        for folder in folders:
            for subfolder in self.glibc.subfolders:
                if os.path.isdir(self.machine.real(f"{folder}/{subfolder}")):
                    yield Candidate(f"{folder}/{subfolder}/{name}", rule, ignored)
            yield Candidate(os.path.join(folder, name), rule, ignored)

    def _origin(self, node: Node | None) -> str:
        """A library's is the folder that it was found in, even through a link; not a program's."""
        if node and node.path and node.binary and node.binary.kind != "executable":
            return os.path.dirname(node.path)
        program = (node and node.binary) or self.program
        return self.machine.folder_of(program.path) if program else self.machine.cwd

    def _expanded(self, entry: str, origin: str) -> str:
        values = {"ORIGIN": origin, "LIB": self.glibc.lib, "PLATFORM": self.architecture}
        expanded = _TOKEN.sub(lambda token: values[token[1] or token[2]], entry)
        is_local = entry.startswith(("$ORIGIN/", "${ORIGIN}")) or entry == "$ORIGIN"
        return expanded if is_local else self.machine.local(expanded)

    def run_path_flaws(self, node: Node) -> dict[str, tuple[str, str]]:
        assert node.binary
        flaws = {}
        for entry in node.binary.runpaths or node.binary.rpaths:
            if (token := _TOKEN.match(entry)) and "ORIGIN" in token[0]:
                continue
            if mangled := _MANGLED_ORIGIN.match(entry):
                meant = self._origin(node) + entry[mangled.end() :]
                flaws[entry] = "ld.so takes it literally: $ORIGIN was probably meant", meant
            elif entry and not entry.startswith("/"):
                meant = f"{self._origin(node)}/{entry}"
                flaws[entry] = "it depends on the working directory", meant
        return flaws


def _why_secure(program: Binary, machine: Machine) -> str:
    """Why the program starts with other privileges than its user's, if it does."""
    status = program.path.stat()
    for bit, owner, ours, word in (
        (stat.S_ISUID, status.st_uid, os.getuid(), "setuid"),
        (stat.S_ISGID, status.st_gid, os.getgid(), "setgid"),
    ):
        if status.st_mode & bit and (machine.root or owner != ours):
            return f"{program.path.name} is {word}"
    return ""
