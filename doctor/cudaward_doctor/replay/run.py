"""What one run left to draw facts from."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path

from cudaward_doctor.facts import Module
from cudaward_doctor.host import Host
from cudaward_doctor.installed.frameworks import package_of_module
from cudaward_doctor.installed.surroundings import Surroundings, surroundings_of
from cudaward_doctor.watch.child import CRASH_SIGNALS
from cudaward_doctor.watch.records import Outcome, Program, is_interpreter

GPU_WORDS = re.compile(
    r"(?i:cuda|gpu|nvidia|cudnn|cublas|cufft|curand|cusolver|cusparse|nvrtc)|\bcu[A-Z]"
)
_FELL_BACK = re.compile(
    r"(?i)fall(s|ing|en)?[ -]?back\b.{0,60}cpu|cpu[ -](fall[ -]?back|only|mode)"
    r"|\b(using|use|on|to|device\W*|backend\W*) ?(the )?['\"]?cpu\b|^\W*cpu\W*$"
    r"|(cuda|gpu)\W.{0,20}(not available|unavailable|disabled)|\bno (cuda|gpu)",
    re.MULTILINE,
)
_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b(?::.*)?$", re.MULTILINE)
# A library that fails to load raises none of these, though code that goes on without it may.
_OWN_BUG = re.compile(
    r"(ModuleNotFound|Name|Syntax|Indentation|Key|Index|Type|Value|ZeroDivision|FileNotFound)Error"
    r"|ImportError: No module named"
)
_MODULE_FRAME = re.compile(r"<module> \((.*):\d+\)")
_MODULE_LINE = re.compile(r'File "(.*)", line \d+, in <module>')
_PACKAGE_LINE = re.compile(r'File "(/.*-packages/.*)", line')
_LAST_LINES = 12
_CRASHES = {number.name for number in CRASH_SIGNALS}


@dataclass(frozen=True)
class Answer:
    """What a framework said when it was asked. None where it has no way to say."""

    framework: str
    gpus: int | None
    is_built_for_gpus: bool | None
    refusal: str


@dataclass
class Notes:
    """What the agent wrote. A command has no agent, and so no notes."""

    sys_path: tuple[str, ...] = ()
    importing: str | None = None
    asking: str | None = None
    is_unfinished: bool = False
    folders: list[str] = field(default_factory=list)  # modules that proved to be bare folders
    answers: list[Answer] = field(default_factory=list)

    @property
    def step(self) -> str | None:
        if self.asking:
            return f"ask {self.asking} whether it sees a GPU"
        return self.importing and f"import {self.importing}"


@dataclass
class Run:
    root: Outcome
    notes: Notes
    env: Mapping[str, str]  # as the command was given it
    modules: tuple[str, ...] = ()
    may_probe: bool = True  # whether the driver may be started, in a process of our own
    driver: str | None = None  # the file, once it has been started and found to work
    _asked: dict[object, Surroundings] = field(default_factory=dict)

    @property
    def processes(self) -> tuple[Outcome, ...]:
        return (*self.root.descendants, self.root)

    def has_failed(self, process: Outcome) -> bool:
        is_in_dlopen = process.traced and process.being_loaded and process.loads[-1].asked
        if is_in_dlopen and process.exit_status == 0:  # A constructor called exit.
            return True
        if process is self.root:
            return process.exit_status != 0 or self.notes.is_unfinished
        if not process.traced:  # How it ended is not known.
            return self.has_failed(self.root)
        return bool(process.exit_status or process.hung or has_crashed(process))

    @cached_property
    def failed(self) -> list[Outcome]:
        return list(filter(self.has_failed, self.processes))

    @cached_property
    def last_words(self) -> str:
        output = "" if self.root.output_is_old else self.root.output
        _, traceback, rest = output.partition(_TRACEBACK)
        return traceback + rest or "\n".join(output.rstrip().splitlines()[-_LAST_LINES:])

    @cached_property
    def exception(self) -> str:
        """The last line of a Python traceback, if there is one."""
        is_python = _TRACEBACK in self.last_words or "SyntaxError" in self.last_words
        return ["", *_EXCEPTION.findall(self.last_words)][-1] if is_python else ""

    @property
    def has_own_bug(self) -> bool:
        return bool(_OWN_BUG.match(self.exception)) and not GPU_WORDS.search(self.exception)

    @cached_property
    def went_without_gpu(self) -> bool:
        """By a framework's answer, or by the program's own account."""
        if counts := [answer.gpus for answer in self.notes.answers if answer.gpus is not None]:
            return not all(counts)
        return bool(_FELL_BACK.search(self.root.output))

    def environment(self, process: Outcome) -> Mapping[str, str]:
        # A worker's record has the variables that it was given, with none of the watcher's.
        return process.program.environment if process.program else self.env

    def surroundings(self, process: Outcome, near: Iterable[str] = ()) -> Surroundings:
        program, env = process.program, self.environment(process)
        python, places = None, [Path(path) for path in near if os.path.isabs(path)]
        if program and program.command and is_interpreter(program.executable):
            python = _interpreter_of(program)
            # The script is the first file among the interpreter's own arguments.
            words = takewhile(lambda word: word not in ("-c", "-m"), program.command[1:])
            places += islice(filter(os.path.isfile, (Path(program.cwd, x) for x in words)), 1)
        elif program:
            places.append(Path(program.executable))
        if self.notes.sys_path:
            return Surroundings(env, python, self.notes.sys_path, near=tuple(places))
        key = (python, env.get("PYTHONPATH"))
        if key not in self._asked:
            self._asked[key] = surroundings_of(env, python)
        return replace(self._asked[key], env=env, near=tuple(places))

    def host(self, process: Outcome, near: Iterable[str] = ()) -> Host:
        is_mac = process.loader is not None and process.loader.kind == "dyld"
        host = Host.of(self.surroundings(process, near), "macos" if is_mac else None)
        frames = [*reversed(process.stacks.python_stack)] or _PACKAGE_LINE.findall(self.last_words)
        host.in_use = list(map(package_of_module, modules_in(" ".join(frames))))
        host.driver = self.driver
        if self.driver:
            host.traits["driver-loaded"] = ""
            host.traits["driver-works"] = "The driver starts in a new process."
            host.traits.pop("no-gpu", None)
        return host

    def python_caller(self, process: Outcome) -> str | None:
        """The innermost file of the traceback that belongs to an installed package."""
        files = _PACKAGE_LINE.findall(self.last_words) if self.has_failed(process) else []
        return files[-1] if files else None

    def module_in_progress(self, process: Outcome, library: str | None = None) -> Module | None:
        """The top-level module whose import was under way, or that brought in `library`."""
        frames = (_MODULE_FRAME.fullmatch(frame) for frame in process.stacks.python_stack)
        files = [frame[1] for frame in frames if frame]
        files = files or _MODULE_LINE.findall(self.last_words)[::-1]
        imported = [file for file in files[:-1] if os.path.isabs(file)]  # The last is the script.
        if module := extension_module(process, library):
            return module
        if imported:
            return top_level(imported[0])
        return Module(self.notes.importing) if self.notes.importing else None


def _interpreter_of(program: Program) -> str:
    """Only the name that it was started by tells which virtual environment it is."""
    name = program.command[0]
    found = name if os.sep in name else shutil.which(name, path=program.environment.get("PATH"))
    named, actual = (os.path.join(program.cwd, x) for x in (found or "", program.executable))
    # After `exec -a "$0"` the name is a wrapper's, which must not be run again.
    return named if os.path.realpath(named) == os.path.realpath(actual) else actual


def modules_in(text: str) -> list[str]:
    """The top-level modules of the installed files that it names."""
    return re.findall(r"-packages/(\w+)", text)


def suspects_on_stack(process: Outcome) -> list[str]:
    return [frame.suspect for frame in process.stacks.native_stack if frame.suspect]


def has_crashed(process: Outcome) -> bool:
    return process.signal in _CRASHES and not process.from_outside


def loaded_by(process: Outcome) -> list[str]:
    return process.loader.loaded if process.loader else []


def extension_module(process: Outcome, library: str | None) -> Module | None:
    """The package whose extension module is `library`, or depends on it."""
    for load in process.loads:
        if library in load.mapped and load.asked and is_interpreter(load.requester):
            return top_level(next(iter(load.mapped)))
    return None


def top_level(file: str) -> Module:
    path = Path(file)
    with suppress(OSError):
        sites = (folder for folder in path.parents if folder.name.endswith("-packages"))
        if site := next(sites, None):
            path = site / path.relative_to(site).parts[0]
        while (path.parent / "__init__.py").exists():
            path = path.parent
    return Module(path.name.partition(".")[0], str(path.parent))
