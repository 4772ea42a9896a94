"""A fix as a cause proposes it, before it is spelled out for a host."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from cudaward_doctor.facts import Module
from cudaward_doctor.host import Host
from cudaward_doctor.installed.surroundings import read_text
from cudaward_proto.report import Fix

Kind = Literal["advice", "command", "variables", "install", "link", "import-order", "report"]


@dataclass(frozen=True)
class Proposal:
    kind: Kind
    text: str
    commands: tuple[str, ...] = ()  # run after pip
    env: Mapping[str, str | None] = field(default_factory=dict)
    install: tuple[str, ...] = ()  # the arguments of `pip install`
    uninstall: tuple[str, ...] = ()  # packages that must go first; never advised on a guess
    link: tuple[str, str] | None = None  # the file, and the name that it needs
    import_first: Module | None = None
    otherwise: Proposal | None = None  # to offer if this one is tried in vain

    def adding(self, text: str, env: Mapping[str, str | None] | None = None) -> Proposal:
        return replace(self, text=f"{self.text} {text}".strip(), env={**self.env, **(env or {})})

    def after(self, text: str) -> Proposal:
        return replace(self, text=f"{text} {self.text}".strip())

    def spelled_for(self, host: Host, *, is_guess: bool, verified: bool) -> Fix:
        text, commands = self.text, []
        if self.uninstall and not is_guess:
            text += f" First uninstall {' and '.join(self.uninstall)}, since the files are shared."
            commands += _pip(host, "uninstall", "-y", *self.uninstall)
        commands += _pip(host, "install", *self.install) if self.install else []
        commands = list(dict.fromkeys([*commands, *self.commands]))
        return Fix(text, dict(self.env), commands, verified, self.kind)


def advise(text: str, *commands: str) -> Proposal:
    """Any commands only show more."""
    return Proposal("advice", text, commands)


def run(text: str, *commands: str) -> Proposal:
    return Proposal("command", text, commands)


def pip(text: str, *arguments: str, uninstall: tuple[str, ...] = ()) -> Proposal:
    return Proposal("install", text, install=arguments, uninstall=uninstall)


def install(text: str, *commands: str) -> Proposal:
    """By another package manager than pip, or by hand."""
    return Proposal("install", text, commands)


def setting(host: Host, text: str, env: Mapping[str, str | None]) -> Proposal:
    """`Fix.env` is printed for a POSIX shell, which a log from Windows does not have."""
    if host.system == "windows" and host.disk is None:
        commands = (f'set "{name}={value or ""}"' for name, value in env.items())
        return Proposal("variables", f"{text} The command is for cmd.exe.", tuple(commands))
    return Proposal("variables", text, env=env)


def export(variable: str, folder: str) -> str:
    """For a log, which does not show the old value. The shell expands `folder`."""
    return f"export {variable}={folder}${{{variable}:+:${variable}}}"


def command(host: Host, *words: str) -> str:
    if host.system != "windows":
        return shlex.join(words)
    # Neither cmd.exe nor PowerShell has a quoting that keeps these literal.
    safe = (re.sub('["%$`]', "_", word) for word in words)
    return " ".join(x if re.fullmatch(r"[\w+=:./\\-]+", x) else f'"{x}"' for x in safe)


def writing_in(host: Host, folder: str, *words: str) -> str:
    """A command that needs the right to write in `folder`."""
    may = host.disk and host.disk.is_this_machine and os.access(folder, os.W_OK)
    return command(host, *(() if may else ("sudo",)), *words)


def _pip(host: Host, *arguments: str) -> list[str]:
    disk = host.disk
    prefixes = disk.prefixes if disk else []
    own = (host.seen(p / "bin/python") for p in prefixes if os.path.lexists(p / "bin/python"))
    python = (disk and disk.python) or next(own, "python")
    commands = [command(host, python, "-m", "pip", *arguments)]
    if disk and disk.is_this_machine and prefixes and "pip" not in host.packages:
        made_by = read_text(prefixes[0] / "pyvenv.cfg")
        if re.search(r"(?m)^uv =", made_by):
            verb, *rest = (each for each in arguments if each != "-y")
            return [command(host, "uv", "pip", verb, "--python", python, *rest)]
        if made_by:
            commands.insert(0, command(host, python, "-m", "ensurepip"))
    return commands
