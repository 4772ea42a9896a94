"""Windows's loader. Names ignore case, and a DLL is looked for in:

1. the DLLs already loaded, API sets, and the DLLs that are part of Windows;
2. the folder of the file being loaded, the program's, and those that its package adds;
3. System32, then the Windows folder;
4. the working directory and PATH, unless Python 3.8 or later is importing it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from cudaward_doctor.binaries import Binary
from cudaward_doctor.loaders.machine import Machine
from cudaward_doctor.loaders.model import Model
from cudaward_doctor.loaders.tree import Candidate, Node

_API_SET = re.compile(r"(api|ext)-ms-.*")
_PART_OF_WINDOWS = re.compile(
    r"""(\w+(?<!\d)(?<!lib)(api|32)|kernelbase|ntdll|msvcrt|ucrtbase|ws2_32|mswsock|bcrypt\w*|ncrypt
    |crypt(base|sp|net|ui)|dbg(help|eng|core)|imagehlp|rpcrt4|combase|shcore|sechost|sspicli|version
    |userenv|winmm|wininet|winhttp|wintrust|winusb|winspool|win32u|powrprof|pdh|mpr|msi|hid|avrt
    |d3d\d+|d3dcompiler_47|d2d1|dwrite|dxgi|dxcore|dxva2|dcomp|directml|dsound|ddraw|dinput8
    |xinput\w+|gdiplus|uxtheme|usp10|oleacc|oledlg|propsys|urlmon|normaliz|cabinet|mscoree|mf
    |mfplat|mfreadwrite|evr|ksuser|windowscodecs|uiautomationcore|authz|tdh|wer|icu|icuin|icuuc
    |msvcp_win|wsock32|netutils|fwpuclnt|bluetoothapis|dhcpcsvc|wldp|mscms)\.(dll|drv)""",
    re.VERBOSE,
)
_NOT_OF_WINDOWS = re.compile(r"lib|zlib|ssl|cu|nv|mkl|python|pywin")  # zlibwapi, libeay32, curand32
_VISUAL_CPP_RUNTIME = re.compile(r"(msvc[pr]|vcruntime|vcomp|concrt|mfc)\d+u?(_\w+(?<!d))?\.dll")


class Windows(Model):
    kind, format, variable = "windows", "pe", "PATH"

    def __init__(self, machine: Machine, subject: Binary, program: Binary | None) -> None:
        super().__init__(machine, subject, program)
        self._listings: dict[str, dict[str, str]] = {}
        narrow = subject.bits == 32 and os.path.isdir(self.folder("C:/Windows/SysWOW64"))
        self._system = self.folder(f"C:/Windows/{'SysWOW64' if narrow else 'System32'}")
        self._sees_system = os.path.exists(self._within(self._system, "kernel32.dll"))
        python = re.search(
            r"\bpython3(\d*)t?\.dll|\.cp3(\d+)", f"{subject.needs} {subject.path.name}"
        )
        # The stable ABI's python3.dll names no version, and is rare before 3.8.
        self.ignores_path = bool(python and int((python[1] or python[2] or "8")[:3]) >= 8)
        self.ignores_path &= subject.kind == "library"

    def describe(self) -> str:
        return "Windows's loader" + ", as Python 3.8 and later call it" * self.ignores_path

    def key(self, name: str) -> str:
        return name.lower()

    def aliases(self, node: Node) -> list[str]:
        return [os.path.basename(node.path or "")]

    def is_system(self, node: Node) -> bool:
        return os.path.dirname(node.path or "") == self._system

    def search_path(self, variable: str | None = None) -> list[str]:
        value = self.machine.env.get("PATH", "")
        # A PATH of this machine's folders may be written this machine's way.
        separator = ":" if value.startswith("/") and ";" not in value else ";"
        return [entry.strip('"') for entry in value.split(separator) if entry]

    def folder(self, entry: str) -> str:
        """The root is the drive, whatever its letter."""
        path = self.machine.local(re.sub(r"^[A-Za-z]:", "", entry).replace("\\", "/"))
        if os.path.isdir(path) or not self.machine.holds(path):
            return path
        found = self.machine.root or "/"
        for part in filter(None, self.machine.inner(path).split("/")):
            found = self._within(found, part)
        return found

    def candidates(self, name: str, requester: Node) -> Iterator[Candidate]:
        lower = name.lower()
        ships = _PART_OF_WINDOWS.fullmatch(lower) and not _NOT_OF_WINDOWS.match(lower)
        if _API_SET.fullmatch(lower):
            yield Candidate(name, "part of Windows", assumed=True)
        *_, top = requester.lineage()
        folders = [(os.path.dirname(top.path or ""), f"folder of {top.leaf}", "")]
        if self.program:
            folders.append((str(self.program.path.parent), "folder of the program", ""))
        folders += [(folder, "added by its package", "") for folder in self.added_folders]
        folders += [(x, "system folder", "") for x in (self._system, self.folder("C:/Windows"))]
        unread = "Python 3.8 and later do not search it" * self.ignores_path
        if not unread:
            folders.append((self.machine.cwd, "working directory", ""))
        folders += [(self.folder(entry), "PATH", unread) for entry in self.search_path()]
        for folder, rule, ignored in folders:
            if folder == self._system and ships and not self._sees_system:
                yield Candidate(name, "part of Windows", assumed=True)
            yield Candidate(self._within(folder, name), rule, ignored)
        if not self._sees_system and _VISUAL_CPP_RUNTIME.fullmatch(lower):
            yield Candidate(name, "the Visual C++ runtime, if it is installed", assumed=True)

    def _within(self, folder: str, name: str) -> str:
        if folder not in self._listings:
            self._listings[folder] = {}
            with suppress(OSError):
                names = os.listdir(self.machine.real(folder))
                self._listings[folder] = {each.lower(): each for each in names}
        return os.path.join(folder, self._listings[folder].get(name.lower(), name))
