"""Proposals that have the loader find a copy of a library, or another copy than it did."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from cudaward_doctor.facts import NotFound, Route
from cudaward_doctor.fixes.proposal import (
    Proposal,
    advise,
    command,
    export,
    run,
    setting,
    writing_in,
)
from cudaward_doctor.host import Host
from cudaward_doctor.installed import names, variables

_PRELOAD = "LD_PRELOAD"


def reach(fact: NotFound, copy: Path) -> Proposal:
    """For a sound copy in a folder that is not searched."""
    host, folder = fact.host, fact.host.seen(copy.parent)
    if fact.search and fact.search.fixed_path:  # ld.so opens a name with a slash as it is
        return link(host, copy, fact.search.fixed_path)
    if host.shows("variables-dropped"):
        return without_variables(fact, copy)
    return add_folder(host, folder if copy.parent != Path() else None)


def add_folder(host: Host, folder: str | None) -> Proposal:
    """With no folder, the user has to find it."""
    what = folder or "the folder that holds it"
    if host.shows("ignores-path") or (host.shows("windows") and host.disk is None):
        call = f"os.add_dll_directory({folder!r})" if folder else "os.add_dll_directory on it"
        text = f"Add {what} to PATH. Python 3.8 and later ignore PATH for an extension's DLLs"
        text = "Python 3.8 and later ignore PATH" if host.disk else text
        return Proposal("variables", f"{text}, so call {call} before the import.")
    text = f"Add {what} to {host.variable}, before the program starts."
    if host.disk and folder:
        return setting(host, text, variables.with_entry(host.env, host.variable, folder))
    commands = (export(host.variable, shlex.quote(folder)),) if folder else ()
    return Proposal("variables", text, commands)


def without_variables(fact: NotFound, copy: Path) -> Proposal:
    """For a program whose loader ignores its variables."""
    host = fact.host
    if host.system == "linux":
        folder = host.seen(copy.parent)
        listing = f"echo {shlex.quote(folder)} | sudo tee -a /etc/ld.so.conf.d/local.conf"
        text = f"{host.variable} cannot help, so put {folder} in ld.so's cache."
        return run(text, listing, "sudo ldconfig")
    text = (
        "Use a Python that is not part of macOS, started directly and not through /bin/sh or "
        "/usr/bin/env. Or write the folder into the file."
    )
    return run(text, rewrite(fact, copy))


def rewrite(fact: NotFound, copy: Path) -> str:
    """The command that makes the requester find `copy` with no variable."""
    host = fact.host
    file, folder = host.seen(fact.requester or ""), host.seen(copy.parent)
    if host.system == "linux":
        return command(host, "patchelf", "--add-rpath", folder, file)
    if fact.asked_as == f"@rpath/{copy.name}":
        return command(host, "install_name_tool", "-add_rpath", folder, file)
    return command(host, "install_name_tool", "-change", fact.asked_as, host.seen(copy), file)


def link(host: Host, copy: Path, wanted: str) -> Proposal:
    """`wanted` is the link's path, as the host sees it."""
    target, folder = host.seen(copy), os.path.dirname(wanted)
    if host.system == "windows":
        return advise(f"Copy {target} to {wanted}.")
    on_disk = host.disk.on_disk(wanted) if host.disk else None
    force = "-sf" if on_disk and os.path.lexists(on_disk) else "-s"
    commands = [writing_in(host, folder, "ln", force, target, wanted)]
    if on_disk and not os.path.isdir(on_disk.parent):
        commands.insert(0, writing_in(host, folder, "mkdir", "-p", folder))
    text = "Make a link under the name that is wanted."
    return Proposal("link", text, tuple(commands), link=(target, os.path.basename(wanted)))


def drop_folder(host: Host, file: str) -> Proposal | None:
    """Takes off the search path each entry that leads to this file, through links too."""
    if (disk := host.disk) is None:
        return None
    name = names.parse(file)
    spellings = {name.file, "libcuda.so.1"} if name.stem == "cuda" else {name.file}
    real = disk.real(file)
    gone = [
        entry
        for entry in variables.entries(host.env, host.variable)
        if any(disk.real(f"{entry}/{spelling}") == real for spelling in spellings)
    ]
    change = variables.without(host.env, host.variable, gone.__contains__)
    text = f"Take {' and '.join(dict.fromkeys(gone))} off {host.variable}."
    return setting(host, text, change) if change else None


def drop_preload(host: Host, file: str) -> Proposal | None:
    change = variables.without(host.env, _PRELOAD, host.seen(file).__eq__)
    text = f"Take {os.path.basename(file)} out of {_PRELOAD}."
    return setting(host, text, change) if change else None


def preload(host: Host, file: str, text: str) -> Proposal:
    name = os.path.basename(file)
    others = variables.without(host.env, _PRELOAD, lambda entry: os.path.basename(entry) == name)
    env = variables.applied(host.env, others)
    return setting(host, text, variables.with_entry(env, _PRELOAD, host.seen(file)))


def prefer(host: Host, loaded: str, better: str, route: Route, can_drop: bool) -> Proposal:
    """Has `better` loaded. `can_drop` says that it is found once the other's folder is gone."""
    if proposal := drop_preload(host, loaded):
        return proposal
    if host.system == "windows" and route != "search-path":
        return advise(f"Replace {host.seen(loaded)} with {host.seen(better)}.")
    if host.system == "linux" and route in ("run-path", "earlier-load", "preload"):
        text = f"Preload {host.seen(better)}, since {host.variable} cannot outrank that rule."
        return preload(host, better, text)
    if can_drop and route == "search-path" and (proposal := drop_folder(host, loaded)):
        return proposal
    folder = host.seen(os.path.dirname(better))
    change = variables.with_entry(host.env, host.variable, folder, first=True)
    return setting(host, f"Put {folder} first on {host.variable}.", change)


def clear(host: Host, what: str) -> Proposal:
    """For a log, which does not show the folder of the copy that won."""
    if host.system == "windows":
        return Proposal("variables", f"Take the folder of any other {what} off PATH.")
    text = (
        f"Take the folder of any other {what} off {host.variable}, so that the package's own is "
        f"loaded. Running with {host.variable} unset shows at once whether that is enough."
    )
    return Proposal("variables", text, (f"unset {host.variable}",))
