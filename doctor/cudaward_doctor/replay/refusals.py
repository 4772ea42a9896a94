"""Why one load failed. The trace says where it stopped; the loader's model, what else is wrong."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cudaward_doctor import loaders
from cudaward_doctor.facts import Basis, Dropped, Fact, NotFound, Observed, Unresolved
from cudaward_doctor.installed.variables import entries
from cudaward_doctor.replay import shadowing
from cudaward_doctor.replay.files import binary_at
from cudaward_doctor.replay.run import Run, loaded_by
from cudaward_doctor.sources import libraries, observed
from cudaward_doctor.watch.records import Load, Outcome, Search, can_be_culprit

# ld.so tries these inside every folder, and they are no place that a user knows.
_CAPABILITY_FOLDER = re.compile(
    r"(/(glibc-hwcaps/[^/]+|tls|x86_64|haswell|avx512_1|aarch64|atomics))+$"
)
_LACK = re.compile(r"version `(?P<version>.*?)'|symbol:? (?P<symbol>[^\s,]+)")
_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")


def facts(run: Run, process: Outcome, load: Load) -> list[Fact]:
    """Never empty. First is what stopped the load, and then what would stop it next."""
    unresolved = _unresolved(run, process, *load.complaint) if load.complaint else None
    if unresolved and (shadowed := shadowing.with_the_symbol(run, process, load, unresolved)):
        return [shadowed]
    if load.unfound and process.loader and process.loader.kind == "dyld":
        from cudaward_doctor.replay import mac

        said = "\n".join([run.root.output, load.error])
        if fact := mac.refusal_in(said, run.host(process), os.path.basename(load.unfound.name)):
            return [fact]
    predicted = _predicted(run, process, load)
    if load.unfound:
        found = _not_found(run, process, load.unfound, predicted)
    elif load.complaint and unresolved:
        found = predicted or [unresolved]
        found[0].evidence.insert(0, "The loader said: " + ": ".join(load.complaint))
    else:
        found = _refused(run, process, load, predicted)
    return [replace(found[0], basis=Basis.WATCHED), *found[1:]]


def _predicted(run: Run, process: Outcome, load: Load) -> list[Fact]:
    program = process.program
    if program is None or (load.complaint and not load.mapped):
        return []
    if root := next(iter(load.mapped), None) if load.asked else program.executable:
        with suppress(OSError):
            executable = program.executable if load.asked else None
            host = run.host(process, [root])
            return loaders.predict(
                root, host, executable=executable, preloaded=load.preloaded, cwd=program.cwd
            )
    return []


def _not_found(run: Run, process: Outcome, search: Search, predicted: list[Fact]) -> list[Fact]:
    leaf = os.path.basename(search.name)
    own = next((each for each in predicted if each.name.file == leaf), None)
    first = _unreadable(run, process, search) or own
    if first is None:
        is_native = os.path.isabs(search.needed_by) and can_be_culprit(search.needed_by)
        requester = search.needed_by if is_native else run.python_caller(process)
        folders = [_CAPABILITY_FOLDER.sub("", os.path.dirname(path)) for path in search.tried]
        name = search.tried[0] if "/" in search.name and search.tried else search.name
        first = libraries.missing(run.host(process), Basis.WATCHED, name, requester, folders)
    found = [first, *(x for x in predicted if x is not own and not isinstance(x, Unresolved))]
    at_start = entries(run.environment(process), _VARIABLES[0])
    added = [x for x in entries(process.stacks.variables, _VARIABLES[0]) if x not in at_start]
    for fact in (each for each in found if isinstance(each, NotFound)):
        _note_launcher(process, fact)
        fact.set_too_late = any(os.path.isfile(f"{folder}/{fact.name.file}") for folder in added)
    return found


def _note_launcher(process: Outcome, fact: NotFound) -> None:
    """The one that had the library's folder on its search path, and did not pass that on."""
    for launcher in list(process.program.ancestry())[1:] if process.program else ():
        found = leading_to(fact.name.file, launcher.environment)
        if found and found.folder not in entries(fact.host.env, found.variable):
            # A script's path comes after its interpreter's.
            scripts = (os.path.join(launcher.cwd, word) for word in launcher.command[1:2])
            who = next(filter(os.path.isfile, scripts), launcher.executable)
            left = fact.host.env.get(found.variable)
            setting = f"{found.variable}={left}" if left else "none"
            fact.dropped = found._replace(by=os.path.basename(who))
            fact.evidence = [
                f"{who} had {found.variable}={found.value}.",
                f"The program that it started had {setting}.",
            ]
            return


def leading_to(leaf: str, environment: Mapping[str, str]) -> Dropped | None:
    for name in _VARIABLES:
        for folder in entries(environment, name):
            if os.path.isfile(f"{folder}/{leaf}"):
                return Dropped(name, environment[name], folder, None)
    return None


def _unreadable(run: Run, process: Outcome, search: Search) -> Fact | None:
    """ld.so passes over a sound file only if it cannot open it. We may be another user."""
    program = binary_at(process.program.executable) if process.program else None
    loaded = loaded_by(process)
    for path in search.tried:
        binary = binary_at(path)
        if not (program and binary and binary.format == program.format == "elf"):
            continue
        chain = [*reversed(Path(path).parents), Path(path)]
        closed = [x for x in chain if not x.stat().st_mode & (0o1 if x.is_dir() else 0o4)]
        # A folder from which the process loaded other libraries was no barrier to it.
        barriers = [b for b in closed if not any(f.startswith(f"{b}/") for f in loaded)]
        if barriers and binary.architecture == program.architecture and binary.kind == "library":
            modes = [f"{file} has mode {file.stat().st_mode & 0o777:03o}." for file in barriers]
            host, listed = run.host(process), "\n".join(map(str, barriers))
            return observed(host, Basis.WATCHED, "unreadable", path, *modes, barriers=listed)
    return None


def _unresolved(run: Run, process: Outcome, file: str, words: str) -> Unresolved:
    """Of a version, or of dlsym, the loader names the library that lacks it."""
    lack, user = _LACK.search(words), re.search(r"\(required by (.*)\)", words)
    fact = Unresolved(run.host(process), Basis.WATCHED, user=user[1] if user else file)
    fact.symbols = [lack["symbol"]] if lack and lack["symbol"] else []
    fact.versions = [lack["version"]] if lack and lack["version"] else []
    fact.library = file if user else None
    return fact


def _refused(run: Run, process: Outcome, load: Load, predicted: list[Fact]) -> list[Fact]:
    """The trace gives no reason for these: it is read from the files, the limits and the output."""
    fact = partial(observed, run.host(process), Basis.WATCHED)
    suspects, said = [load.unmappable] if load.unmappable else list(load.mapped), run.root.output
    binaries = {path: binary for path in suspects if (binary := binary_at(path))}
    if damaged := [x for x in predicted if isinstance(x, Observed) and x.sign == "corrupt"]:
        return [*damaged, *(each for each in predicted if each not in damaged)]
    path = next((path for path, binary in binaries.items() if binary.executable_stack), None)
    if path and ("executable stack" in said or (load.unmappable and not process.memory_limit)):
        return [fact("executable-stack", path, "Its header asks for one.")]
    in_static_tls = {p: b.tls_size for p, b in binaries.items() if b.static_tls and b.tls_size}
    if not load.unmappable and in_static_tls and ("static TLS" in said or not predicted):
        named = [path for path in in_static_tls if f"{os.path.basename(path)}: cannot allo" in said]
        path = max(named or in_static_tls, key=lambda path: in_static_tls[path])
        return [fact("static-tls", path, f"It needs {in_static_tls[path]:,} bytes.")]
    path = suspects[0] if suspects else load.asked or load.requester
    if process.memory_limit:
        return [fact("address-limit", path, bytes=str(process.memory_limit))]
    lines = [f"Output: {x[:300]}" for x in said.splitlines() if f"{os.path.basename(path)}: " in x]
    return predicted or [fact("unmappable", path, *lines[-1:])]
