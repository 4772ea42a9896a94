"""Predicts a load from the files alone: on any system, for Linux, macOS and Windows.

machine, glibc, python     the machine, its ld.so, and what Python adds
model, ldso, dyld, windows the search, which grows a `tree`
prediction                 the finished tree, from which these draw facts:
  misses, run_paths          what is not found
  refusals                   a file that is found, and will not do
  symbols, mismatches        files that do not fit one another
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cudaward_doctor.binaries import BadBinary, Binary, read_binary
from cudaward_doctor.facts import Basis, CpuBuild, Fact, Observed, Weight
from cudaward_doctor.host import SYSTEMS, Host
from cudaward_doctor.installed.catalog import is_of_cuda
from cudaward_doctor.installed.frameworks import module_of_core
from cudaward_doctor.installed.surroundings import Surroundings, surroundings_of
from cudaward_doctor.loaders import mismatches, misses, python, refusals
from cudaward_doctor.loaders.dyld import Dyld
from cudaward_doctor.loaders.ldso import LdSo
from cudaward_doctor.loaders.machine import NATIVE_FORMAT, Machine
from cudaward_doctor.loaders.model import Model
from cudaward_doctor.loaders.prediction import Prediction
from cudaward_doctor.loaders.tree import Fault, Node, draw
from cudaward_doctor.loaders.windows import Windows
from cudaward_doctor.sources import kernel, packages
from cudaward_proto.report import Loader, Report

__all__ = ["Inspection", "Node", "draw", "environment_for", "inspect", "locate", "predict"]

AnyPath = str | os.PathLike[str]

_MODELS: dict[str, type[Model]] = {"elf": LdSo, "mach-o": Dyld, "pe": Windows}
_WITH_KERNELS_IN_THE_CORE = ("tensorflow", "torch", "mxnet", "paddle")
_LAUNCHER = re.compile(r"/(env|sh|bash|dash|ksh|zsh)$")


@dataclass(frozen=True)
class Inspection:
    report: Report
    tree: Node

    def to_dict(self) -> dict[str, Any]:
        return {**self.report.to_dict(), "tree": self.tree.to_dict()}


def inspect(
    path: AnyPath,
    *,
    env: Mapping[str, str],
    root: Path = Path("/"),
    surroundings: Surroundings | None = None,
    executable: AnyPath | None = None,
    preloaded: Iterable[AnyPath] = (),
    cwd: AnyPath | None = None,
) -> Inspection:
    """What opening `path` would do in a process of `executable` that has loaded `preloaded`.

    With no `executable`, a file inside a Python installation is taken to be imported by it.
    Raises OSError if `path` cannot be opened, or there is no such `executable`.
    """
    env = {"PATH" if name.upper() == "PATH" else name: value for name, value in env.items()}
    machine = _machine(env, root, cwd)
    file = _subject(path, machine)
    if executable and not machine.is_file(_subject(executable, machine)):
        raise OSError(errno.ENOENT, f"there is no program {executable} to load it")
    disk = surroundings or surroundings_of(env, root=Path(machine.root or "/"), near=[Path(file)])
    tree, load, facts = _predict(file, machine, Host.of(disk), executable, list(preloaded))
    loader = None
    if load:
        facts += [] if preloaded or tree.fault else _of_the_gpu(load)
        lookups = [node.name for node in tree.walk() if node.state == "missing"]
        loaded = [node.path for node in tree.walk() if node.path and node.binary and not node.fault]
        loader = Loader(load.model.kind, [*dict.fromkeys(loaded)], [*dict.fromkeys(lookups)])
        subject, program = load.model.subject, load.model.program
        tree.rule = (
            f"{subject.format}, {' and '.join(subject.architectures)}; {load.model.describe()}"
        )
        if program and program is not subject:
            tree.notes.insert(0, f"loaded by {load.shown(str(program.path))}")
    if not facts:
        return Inspection(Report([], loader), tree)
    from cudaward_doctor import ranking  # a sound file need not pay for the causes

    return Inspection(Report(ranking.judge(facts), loader), tree)


def predict(
    path: AnyPath,
    host: Host,
    *,
    executable: AnyPath | None = None,
    preloaded: Iterable[AnyPath] = (),
    cwd: AnyPath | None = None,
) -> list[Fact]:
    """The facts of `inspect` that would stop the load, on a host whose disk is at hand."""
    assert host.disk
    machine = _machine(host.env, host.disk.root, cwd)
    return _predict(_subject(path, machine), machine, host, executable, list(preloaded))[2]


def _predict(
    file: str, machine: Machine, host: Host, executable: AnyPath | None, preloaded: list[AnyPath]
) -> tuple[Node, Prediction | None, list[Fact]]:
    assert host.disk
    try:
        subject = read_binary(machine.openable(file))
    except BadBinary as bad:
        tree = Node(file, None, file, "no binary", "refused", fault=Fault("corrupt", bad.reason))
        fact = Observed(host, Basis.PREDICTED, file, sign="corrupt", fields={"reason": bad.reason})
        return tree, None, [replace(fact, evidence=[f"It has {bad.size:,} bytes."])]
    model, disk = _model(machine, subject, file, executable), host.disk
    if model.program is not subject:
        _start_process(model, file, preloaded)
    tree = model.open(file, "the file inspected")
    if model.program is subject:
        _preload(model)
    model.expand(tree)
    if not preloaded:
        _open_later(model, tree)
    is_native = SYSTEMS[model.format] == host.system
    host = (
        replace(host, traits={**host.traits}) if is_native else Host.of(disk, SYSTEMS[model.format])
    )
    if model.stripped:
        host.traits["variables-dropped"] = ""
    if isinstance(model, Windows) and model.ignores_path:
        host.traits["ignores-path"] = ""
    load = Prediction(model, tree, host, disk, whole_process=bool(preloaded))
    return tree, load, [*refusals.facts(load), *misses.facts(load), *mismatches.facts(load)]


def _of_the_gpu(load: Prediction) -> Iterator[Fact]:
    """What keeps a file that loads from using a GPU. Only a framework's core must have CUDA."""
    tree, nodes = load.tree, list(load.tree.walk())
    has_cuda = any(is_of_cuda(node.leaf) for node in nodes)
    if has_cuda and load.model.format == "mach-o" and (fact := kernel.mac_driver(load.host)):
        yield fact
    if (module := module_of_core(tree.leaf)) is None:
        return
    framework = packages.framework_of(load.host, module, tree.path)
    has_no_code = (
        not has_cuda
        and module in _WITH_KERNELS_IN_THE_CORE
        and all(
            node.state in ("shared", "assumed")
            or (node.binary and node.binary.has_gpu_code is False)
            for node in nodes
        )
    )
    if framework and framework.cpu_only:
        yield replace(
            packages.cpu_build(load.host, framework), library=tree.path, weight=Weight.WARNING
        )
    elif has_no_code:
        evidence = [f"{load.shown(tree.path)} links to no CUDA library, and holds no GPU code."]
        build = CpuBuild(load.host, Basis.PREDICTED, tree.path, module=module, framework=framework)
        yield replace(build, evidence=evidence, weight=Weight.WARNING)


def locate(
    name: str, *, env: Mapping[str, str], requester: AnyPath | None = None, root: Path = Path("/")
) -> Node:
    """The file that the loader would take for `name`: `.path`, or None, and `.rule`."""
    machine = _machine(env, root, None)
    asker = Binary(Path(), NATIVE_FORMAT, (), os.uname().machine, 64, "library", 0, 0)
    file = _subject(requester, machine) if requester else ""
    with suppress(OSError, BadBinary):
        asker = read_binary(machine.openable(file)) if file else asker
    model = _model(machine, asker, file, None)
    return model.find(name, Node(file, path=file, binary=asker), opened_later=True)


def environment_for(path: AnyPath, root: Path, settings: Mapping[str, str]) -> dict[str, str]:
    """Our own variables count only for a file that this machine would load."""
    is_ours = root.resolve() == Path("/")
    with suppress(OSError, BadBinary):
        is_ours = is_ours and read_binary(path).format == NATIVE_FORMAT
    return {**(os.environ if is_ours else {}), **settings}


def _machine(env: Mapping[str, str], root: Path, cwd: AnyPath | None) -> Machine:
    os.listdir(root)  # raises unless it is a folder
    machine = Machine(env, os.path.abspath(root).rstrip("/"), "/")
    start = os.fspath(cwd or (env.get("PWD", "/") if machine.root else os.getcwd()))
    return replace(machine, cwd=machine.local(os.path.abspath(start)))


def _subject(path: AnyPath, machine: Machine) -> str:
    """An absolute path is the root's file if the root has one, and otherwise ours."""
    given = os.fspath(path)
    if given.startswith("/") and os.path.lexists(machine.real(machine.local(given))):
        return machine.local(given)
    return str(Path(given).absolute())


def _model(machine: Machine, subject: Binary, file: str, executable: AnyPath | None) -> Model:
    program = subject if subject.kind == "executable" else None
    start = _subject(executable, machine) if executable else python.interpreter_of(file, machine)
    if start and program is None:
        # What starts a script is the program that its first line names.
        if script := re.match(rb"#!\s*(/[^\s\0]+)", machine.contents(start, 256)):
            start = machine.local(os.fsdecode(script[1]))
        # A shim goes on to a program that we cannot know. On macOS it drops the variables first.
        if not (script and _LAUNCHER.search(start)) or subject.format == "mach-o":
            with suppress(OSError, BadBinary):
                program = read_binary(machine.real(start), subject.architecture)
    model = _MODELS[(program or subject).format](machine, subject, program)
    model.added_folders = python.added_folders(subject, Path(file))
    return model


def _start_process(model: Model, file: str, preloaded: list[AnyPath]) -> None:
    """Loads what is there before the file. Its own faults are not this file's."""
    before = [(_subject(path, model.machine), "an earlier library") for path in preloaded]
    if not preloaded:
        others = python.imported_first(model.subject, Path(file))
        before = [(str(path), f"part of `import {package}`") for path, package in others]
    program = model.program and model.open(str(model.program.path), "the program")
    _preload(model)
    if program and not preloaded:
        model.expand(program)
    for path, rule in before:
        with suppress(OSError):
            if model.identity(path) != model.identity(file):
                node = model.open(path, rule)
                if not preloaded:
                    model.expand(node)


def _preload(model: Model) -> None:
    asker = Node("", path=str(model.subject.path), binary=model.program or model.subject)
    for name in model.preloads():
        node = model.find(name, asker)
        node.parent, node.rule = None, "a preload"
        model.expand(node)


def _open_later(model: Model, tree: Node) -> None:
    for node in [node for node in tree.walk() if node.state == "found"]:
        for name in python.opened_later(node):
            child = model.find(name, node, opened_later=True)
            model.expand(child)
            node.children.append(child)
