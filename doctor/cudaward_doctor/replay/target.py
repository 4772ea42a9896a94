"""Run the user's import or command once, under the watcher."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

from cudaward_doctor.facts import Module
from cudaward_doctor.replay.run import Answer, Notes, Run
from cudaward_doctor.watch import Outcome, WatchedProcess

_AGENT = Path(__file__).with_name("agent.py")
_WHILE_WATCHED = {
    "PYTHONUNBUFFERED": "1",  # behind a pipe Python holds its output back, and a crash loses it
    "LSAN_OPTIONS": "detect_leaks=0",  # the leak checker needs ptrace, and fails if it is in use
}
_LAST_WAIT_SECONDS = 30.0
_REPORT_SECONDS = 10.0  # for a Mac to write its crash report
# Python imports this before the user's script, whose files stay as they are.
_SITECUSTOMIZE = """\
import os, sys
ours = sys.modules.pop("sitecustomize")
sys.path.remove(os.path.dirname(__file__))
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = ours
sys.path.append({folder!r})
__import__({module!r})
sys.path.remove({folder!r})
"""


@dataclass(frozen=True)
class Target:
    command: tuple[str, ...]  # only the interpreter, if there are modules
    env: Mapping[str, str]
    cwd: str
    timeout: float | None
    modules: tuple[str, ...] = ()
    import_first: Module | None = None

    def run(
        self, *, stdin: int | None = None, echo: int | None = None, may_outlive: bool = False
    ) -> Run:
        with tempfile.TemporaryDirectory(prefix="cudaward-") as scratch:
            notes = Path(scratch, "notes")
            command, env = self.command, {**_WHILE_WATCHED, **self.env}
            first = self.import_first
            if self.modules:
                modules = (first.name, *self.modules) if first else self.modules
                command += ("-c", _AGENT.read_text(), str(notes), *modules)
            elif first:
                source = _SITECUSTOMIZE.format(folder=first.folder, module=first.name)
                Path(scratch, "sitecustomize.py").write_text(source)
                env["PYTHONPATH"] = os.pathsep.join(filter(None, [scratch, env.get("PYTHONPATH")]))
            ends: SimpleQueue[Outcome] = SimpleQueue()
            process = WatchedProcess(
                command,
                env=env,
                cwd=self.cwd,
                scratch=Path(scratch).parent,
                on_end=ends.put,
                follow_children=True,
                may_outlive=may_outlive,
                is_our_code=bool(self.modules),
                stdin=stdin,
                echo=echo,
            )
            with _ending_with_us(process):
                outcome = self._wait(process, ends)
            said = _read_notes(notes, self.cwd)
        return Run(with_crash_reports(outcome), said, self.env, self.modules)

    def _wait(self, process: WatchedProcess, ends: SimpleQueue[Outcome]) -> Outcome:
        """Ctrl-C counts as the timeout, so that it tells where the command was stuck."""
        try:
            with suppress(Empty, KeyboardInterrupt):
                return ends.get(timeout=self.timeout)
            process.end_as_hung()
            return ends.get(timeout=_LAST_WAIT_SECONDS)
        except Empty:  # Not even SIGKILL ends a process that is stuck in a driver.
            return Outcome(None, None, hung=True, pid=process.pid)
        except KeyboardInterrupt:
            process.kill()
            raise


@contextmanager
def _ending_with_us(process: WatchedProcess) -> Iterator[None]:
    """The command has a session of its own, which a hang-up or a kill of our group would miss."""

    def end(number: int, frame: object) -> None:
        process.kill()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    fatal = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def with_crash_reports(outcome: Outcome, seconds: float = _REPORT_SECONDS) -> Outcome:
    if sys.platform != "darwin":
        return outcome
    from cudaward_doctor.replay import mac

    return mac.with_crash_reports(outcome, seconds)


def own_stdin() -> int | None:
    with suppress(AttributeError, OSError, ValueError):
        return sys.stdin.fileno()
    return None


def _read_notes(path: Path, cwd: str) -> Notes:
    notes = Notes()
    for line in os.fsdecode(path.read_bytes()).split("\n") if path.exists() else ():
        match line.split("\t"):
            case ["path", *entries]:
                notes.sys_path = tuple(os.path.join(cwd, entry) for entry in entries)
                notes.is_unfinished = True
            case ["importing", name]:
                notes.importing = name
            case ["folder", name]:
                notes.folders.append(name)
            case ["imported"]:
                notes.importing = None
            case ["asking", name]:
                notes.asking = name
            case ["answer", name, count, is_built, *refusal]:
                gpus = int(count) if count.isdecimal() else None
                built = {"True": True, "False": False}.get(is_built)
                notes.answers.append(Answer(name, gpus, built, " ".join(refusal)))
                notes.asking = None
            case ["done"]:
                notes.is_unfinished = False
    return notes
