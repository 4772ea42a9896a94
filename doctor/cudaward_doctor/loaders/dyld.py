"""macOS's dyld, before macOS 12 ("old") and since. A need is looked for in:

1. the libraries already loaded;
2. DYLD_LIBRARY_PATH, by its last part, even if the need is an absolute path;
3. the need itself; @rpath is each LC_RPATH of the requester, of the files that led to it, and of
   the program, and then for old dyld LD_LIBRARY_PATH;
4. DYLD_FALLBACK_LIBRARY_PATH, or its default.

dlopen also looks for a bare name in the working directory, and since macOS 12 in /usr/lib.
A framework has variables of its own. A file that cannot be loaded is passed over.
"""

import plistlib
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from cudaward_doctor.binaries import Binary
from cudaward_doctor.installed.names import Version, dotted
from cudaward_doctor.loaders.machine import Machine
from cudaward_doctor.loaders.model import Model
from cudaward_doctor.loaders.tree import Candidate, Fault, Node

UNKNOWN_PROGRAM = "the program is not known"
_SYSTEM_FOLDERS = ("/usr/lib/", "/System/")
_PROTECTED_FOLDERS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/libexec/", "/System/")
_IN_USR_LIB = re.compile(r"lib(System|c\+\+|c\+\+abi|stdc\+\+|objc|z|bz2|iconv|swift\w+)\.[\w.]*")
_NVIDIA = re.compile(r"lib(cu(?!ps|rl|rses)|nv|nccl|npp)")
_FRAMEWORK = re.compile(r"(?:^|/)(([^/]+)\.framework/(?:Versions/[^/]+/)?\2)$")
_FALLBACKS = ["~/lib", "/usr/local/lib", "/usr/lib"]
_FIRST_SDK_WITHOUT_FALLBACKS = (14,)
_SYSTEM_VERSION = "/System/Library/CoreServices/SystemVersion.plist"


class Dyld(Model):
    kind, format, variable = "dyld", "mach-o", "DYLD_LIBRARY_PATH"

    def __init__(self, machine: Machine, subject: Binary, program: Binary | None) -> None:
        super().__init__(machine, subject, program)
        self.macos = _system_version(machine)
        # Nothing ran CUDA after 10.13, and a file's SDK is from about when it was used.
        needs_cuda = any(_NVIDIA.match(need.rpartition("/")[2]) for need in subject.needs)
        was_old = self.architecture != "arm64" and (needs_cuda or subject.sdk < (11,))
        self.old = self.macos < (12,) if self.macos else was_old
        self._unread = "" if self.old else "dyld has not looked there since macOS 12"
        # Since macOS 11 the system's libraries are in the shared cache and nowhere else.
        self._sees_system = machine.exists("/usr/lib/libSystem.B.dylib")
        if program:
            self.stripped = self._why_restricted(program)

    def describe(self) -> str:
        if self.macos:
            return f"dyld of macOS {dotted(self.macos)}"
        return f"dyld of macOS {'10.11-10.13' if self.old else '12 and later'}, a guess"

    def aliases(self, node: Node) -> list[str]:
        install_name = (node.binary and node.binary.name) or ""
        return [install_name] if install_name.startswith("@rpath/") else []

    def passes_over(self, fault: Fault, binary: Binary | None) -> bool:
        return True

    def is_system(self, node: Node) -> bool:
        return self.machine.inner(node.path or "").startswith(_SYSTEM_FOLDERS)

    def preloads(self) -> list[str]:
        return [] if self.stripped else self.search_path("DYLD_INSERT_LIBRARIES")

    def candidates(self, name: str, requester: Node) -> Iterator[Candidate]:
        framework = _FRAMEWORK.search(name)
        leaf = name.rpartition("/")[2]
        if framework:
            yield from self._variable("DYLD_FRAMEWORK_PATH", framework[1])
        yield from self._variable("DYLD_LIBRARY_PATH", leaf)
        if name.startswith("@rpath/"):
            yield from self._rpath_chain(name.removeprefix("@rpath/"), requester)
        elif name.startswith(_SYSTEM_FOLDERS) and not self._sees_system and not _NVIDIA.match(leaf):
            yield Candidate(name, "part of macOS", assumed=True)
        else:
            yield self._expanded(name, requester.path, "its install name")
        if framework:
            defaults = ["~/Library/Frameworks", "/Library/Frameworks", "/System/Library/Frameworks"]
            yield from self._fallbacks("FRAMEWORK", defaults, framework[1], requester)
        else:
            yield from self._fallbacks("LIBRARY", _FALLBACKS, leaf, requester)

    def dlopen_candidates(self, name: str, requester: Node) -> Iterator[Candidate]:
        if self.old:
            yield from self._variable("LD_LIBRARY_PATH", name)
        yield from self._variable("DYLD_LIBRARY_PATH", name)
        here = Candidate(self.machine.local(name), "working directory", self.stripped)
        yield from () if self.old else [here]
        yield from self._rpath_chain(name, requester)
        yield here if self.old else self._on_disk(f"/usr/lib/{name}", "default folder")
        yield from self._fallbacks("LIBRARY", _FALLBACKS, name, requester)

    def _variable(self, variable: str, tail: str, ignored: str = "") -> Iterator[Candidate]:
        for entry in self.search_path(variable):
            yield Candidate(f"{self.folder(entry)}/{tail}", variable, self.stripped or ignored)

    def _rpath_chain(self, tail: str, requester: Node) -> Iterator[Candidate]:
        holders = [(node.binary, node.path) for node in requester.lineage()]
        if self.program:
            holders.append((self.program, str(self.program.path)))
        for holder, path in holders:
            assert holder
            for entry in holder.rpaths:
                rule = f"LC_RPATH of {holder.path.name}"
                yield self._expanded(f"{entry.rstrip('/')}/{tail}", path, rule)
        yield from self._variable("LD_LIBRARY_PATH", tail, self._unread)

    def _expanded(self, path: str, holder: str | None, rule: str) -> Candidate:
        """@loader_path is the real folder of the file that holds the command."""
        token, _, rest = path.partition("/")
        if token == "@loader_path" and holder:
            return Candidate(f"{self.machine.folder_of(holder)}/{rest}", rule)
        if token and self.stripped:
            return Candidate(path, rule, f"it is not absolute, and {self.stripped}")
        if token != "@executable_path":
            return self._on_disk(path, rule)
        if self.program is None:
            return Candidate(path, rule, UNKNOWN_PROGRAM)
        return Candidate(f"{self.machine.folder_of(self.program.path)}/{rest}", rule)

    def _on_disk(self, path: str, rule: str, ignored: str = "") -> Candidate:
        in_cache = path.startswith("/usr/lib/") and _IN_USR_LIB.fullmatch(path.rpartition("/")[2])
        if in_cache and not self._sees_system and not ignored:
            return Candidate(path, "part of macOS", assumed=True)
        return Candidate(self.machine.local(path), rule, ignored)

    def _fallbacks(
        self, kind: str, defaults: list[str], tail: str, requester: Node
    ) -> Iterator[Candidate]:
        variable = f"DYLD_FALLBACK_{kind}_PATH"
        yield from self._variable(variable, tail)
        home, *folders = defaults
        if self.stripped:
            folders = folders[-1:]
        elif variable in self.machine.env:
            return
        elif own := self.machine.env.get("HOME"):
            yield self._on_disk(f"{own}{home[1:]}/{tail}", "default fallback", self._unread)
        assert requester.binary
        sdk, why = requester.binary.sdk[:2], ""
        if not self.old and sdk >= _FIRST_SDK_WITHOUT_FALLBACKS:
            why = f"{requester.leaf} was built with SDK {dotted(sdk)}"
        yield from (self._on_disk(f"{each}/{tail}", "default fallback", why) for each in folders)

    def run_path_flaws(self, node: Node) -> dict[str, tuple[str, str]]:
        assert node.binary and node.path
        beside = self.machine.folder_of(node.path)
        flaws = {}
        for entry in node.binary.rpaths:
            token, _, rest = entry.partition("/")
            if "ORIGIN" in token:
                why = "$ORIGIN is Linux's word: dyld takes it literally, and wants @loader_path"
                flaws[entry] = why, f"{beside}/{rest}"
            elif token not in ("", "@loader_path", "@executable_path"):
                flaws[entry] = "it depends on the working directory", f"{beside}/{entry}"
        return flaws

    def _why_restricted(self, program: Binary) -> str:
        inner = self.machine.inner(self.machine.real(str(program.path)))
        if inner.startswith(_PROTECTED_FOLDERS) and (self.macos or (10, 11)) >= (10, 11):
            return f"System Integrity Protection guards {inner}"
        if program.path.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
            return f"{program.path.name} is setuid or setgid"
        return f"{program.path.name} is restricted or hardened" if program.restricted else ""


def _system_version(machine: Machine) -> Version | None:
    with suppress(Exception):  # plistlib has no one error for junk
        described = plistlib.loads(machine.contents(_SYSTEM_VERSION))
        return tuple(map(int, described["ProductVersion"].split(".")))
    return None
