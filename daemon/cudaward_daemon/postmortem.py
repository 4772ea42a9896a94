"""The doctor's analysis of a worker's death, in a process of its own.

It reads large libraries, on disks that may hang. The broker must stay small and must not wait.
"""

import gc
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from cudaward_daemon.core.events import Investigate
from cudaward_doctor.crashes import importing
from cudaward_doctor.watch import Outcome
from cudaward_proto import crash_reports
from cudaward_proto.messages import Hello
from cudaward_proto.report import Report

_SECONDS = 10.0
_NOWHERE = ("library-missing", "driver-missing")

log = logging.getLogger(__name__)


def conclude(case: Investigate, folder: Path) -> dict[str, Any]:
    """Blocks. The report, which has been saved."""
    report = case.report
    if case.outcome:
        report = _deepen(case.outcome, report, case.hello, case.python)
    fields = report.to_dict()
    try:
        crash_reports.save(folder, case.about, fields)
    except OSError as error:
        log.warning("a crash report could not be saved: %s", error)
    return fields


def _deepen(outcome: Outcome, report: Report, hello: Hello, python: str) -> Report:
    """If the analysis fails, the report stays as it is."""
    try:
        done = subprocess.run(
            [python, "-m", __name__],
            input=pickle.dumps((outcome, report, hello)),
            capture_output=True,
            cwd="/",
            timeout=_SECONDS,
            check=True,
        )
        deeper = Report.from_dict(json.loads(done.stdout))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        log.warning("the analysis of a crash failed: %s %s", error, getattr(error, "stderr", ""))
        return report
    if deeper.findings[0] != report.findings[0]:
        log.info("on a closer look: %s", deeper)
    return deeper


def _analyse() -> None:
    gc.disable()  # the process is brief, and nearly all of its objects are modules'
    from cudaward_doctor.replay import deepen

    signal.alarm(int(2 * _SECONDS))  # a broker that has stopped cannot end it
    outcome, report, hello = pickle.load(sys.stdin.buffer)
    packages = [os.path.dirname(folder) for folder in hello.wheel_folders]
    sys_path = list(dict.fromkeys([*packages, *sys.path[1:]]))
    deeper = deepen(outcome, report, env=hello.environment, sys_path=sys_path)
    # That a library died for want of a file which is nowhere is a guess, and no rerun tests it.
    # In a client's import it is the guess that `doctor import` would make.
    is_guess = report.crash and report.crash.library and deeper.findings[0].cause in _NOWHERE
    is_guess = is_guess and not importing(outcome)
    print(json.dumps((report if is_guess else deeper).to_dict()), flush=True)
    os._exit(0)  # a client is waiting


if __name__ == "__main__":
    _analyse()
