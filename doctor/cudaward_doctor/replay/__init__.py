"""Replay the user's own import or command under the watcher, and name what went wrong.

target       runs it once; `agent` is what runs in the user's interpreter
run          what that left to draw facts from
diagnosis    gathers them, from:
  lookups      which failed loads matter, and `refusals`: why each failed
  shadowing    a wrong copy that won
  clashes      symbols that two libraries define
  packages     the Python packages that took part
  devices      the driver's answer (`driver_probe`), and builds without CUDA
  deaths       the signal and the limits
  output       what the program printed, and what nvcc says
  mac          the system's crash report
reruns       runs it again with each fix
"""

import errno
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cudaward_doctor.facts import Basis, Fact, Weight
from cudaward_doctor.replay.diagnosis import Diagnosis, diagnose
from cudaward_doctor.replay.run import Notes, Run
from cudaward_doctor.replay.target import Target, own_stdin, with_crash_reports
from cudaward_doctor.watch import Outcome
from cudaward_proto.report import Report

__all__ = ["analyse_death", "deepen", "is_module_name", "replay_command", "replay_import"]

Progress = Callable[[str], None]

# For a Mac's crash report. A client is waiting, and the daemon gives the analysis ten seconds.
_WORKERS_REPORT_SECONDS = 3.0


def _silent(step: str) -> None:
    return


def is_module_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def replay_import(
    modules: Sequence[str],
    *,
    python: str | None = None,
    env: Mapping[str, str],
    cwd: str = ".",
    timeout: float | None = None,
    progress: Progress = _silent,
    announce: Progress | None = None,
) -> Report:
    """Import `modules` in order, and try the fixes. OSError if `python` cannot be started.

    Those that install packages are tried only if there is an `announce` to tell of downloads.
    """
    if bad := [name for name in modules or [""] if not is_module_name(name)]:
        raise ValueError(f"{bad[0]!r} is not the name of a module")
    target = Target((python or sys.executable,), env, os.fspath(cwd), timeout, tuple(modules))
    progress(f"Importing {', '.join(modules)}")
    diagnosis = diagnose(target.run())
    if not diagnosis.run.notes.sys_path and diagnosis.process is None:
        raise OSError(errno.ENOEXEC, "not a Python interpreter", python)
    return _tried(diagnosis, target, progress, announce).report()


def replay_command(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str = ".",
    try_fixes: bool = False,
    timeout: float | None = None,
    progress: Progress = _silent,
    announce: Progress | None = None,
    echo: int | None = None,
) -> Report:
    """Run `command` once, on our stdin, and let what it starts outlive it.

    Reruns for `try_fixes` have no input and no echo, and leave nothing running.
    """
    if not command:
        raise ValueError("there is no command to run")
    target = Target(tuple(command), env, os.fspath(cwd), timeout)
    progress(f"Running {shlex.join(command)}")
    diagnosis = diagnose(target.run(stdin=own_stdin(), echo=echo, may_outlive=True))
    return (_tried(diagnosis, target, progress, announce) if try_fixes else diagnosis).report()


def analyse_death(outcome: Outcome, env: Mapping[str, str], sys_path: Sequence[str]) -> list[Fact]:
    """The facts behind the death of one of our own processes. Nothing is rerun or probed."""
    run = Run(with_crash_reports(outcome), Notes(tuple(sys_path)), env, may_probe=False)
    verdicts = diagnose(run).verdicts
    return list(dict.fromkeys(each.fact for each in verdicts if each.weight <= Weight.SUSPECT))


def deepen(
    outcome: Outcome, report: Report, *, env: Mapping[str, str], sys_path: Sequence[str]
) -> Report:
    """Put the cause, if it can be seen, first in the report on a worker. Nothing is rerun."""
    if outcome.from_outside and report.crash:
        return report
    # A worker that gave its own diagnosis was killed afterwards, which says nothing.
    own_account = "\n".join(line for each in report.findings for line in each.evidence)
    if report.crash is None:
        outcome = replace(outcome, signal=None, exit_status=1, from_outside=False)
        outcome = replace(outcome, output=own_account, output_is_old=False)
    outcome = with_crash_reports(outcome, _WORKERS_REPORT_SECONDS)
    diagnosis = diagnose(Run(outcome, Notes(tuple(sys_path)), env, may_probe=False))
    surest = Weight.SUSPECT if report.crash else Weight.ERROR
    deeper = [each for each in diagnosis.verdicts if each.weight <= surest]
    if report.crash is None:
        # It tried its libraries in turn: only the one that it gave up on is of interest.
        said = own_account + " ".join(str(each.library) for each in report.findings)
        deeper = [each for each in deeper if each.fact.basis in (Basis.WATCHED, Basis.PREDICTED)]
        deeper = deeper if any(os.path.basename(x.library or "?") in said for x in deeper) else []
    elif outcome.crash_report:  # it has the stack that nothing else could read
        from cudaward_doctor import crashes

        loading = report.findings[0].cause != "crash" or crashes.importing(outcome)
        fuller = crashes.explain_death(outcome, step=report.step, loading=loading)
        has_culprit = fuller.crash and fuller.crash.library
        report = fuller if has_culprit else replace(report, crash=fuller.crash)
    findings = replace(diagnosis, verdicts=deeper).report().findings
    causes = {finding.cause for finding in findings}
    symptoms = report.findings if report.crash or not deeper else []
    return replace(report, findings=findings + [x for x in symptoms if x.cause not in causes])


def _tried(
    diagnosis: Diagnosis, target: Target, progress: Progress, announce: Progress | None
) -> Diagnosis:
    if not diagnosis.verdicts:
        return diagnosis
    from cudaward_doctor.replay.reruns import with_fixes_tried

    return with_fixes_tried(diagnosis, target, progress, announce)
