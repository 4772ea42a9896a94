"""On macOS nothing traces a process, so its stack comes from the report that the system writes."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import logs, ranking
from cudaward_doctor.facts import Basis, Fact, Observed, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.logs import stacks
from cudaward_doctor.replay.run import has_crashed, loaded_by
from cudaward_doctor.watch.records import Frame, Outcome

_FOLDERS = ("~/Library/Logs/DiagnosticReports", "/Library/Logs/DiagnosticReports")
_POLL_SECONDS = 0.2
_PID = re.compile(r'^Process:.*\[(\d+)\]|"pid" *: *(\d+)', re.MULTILINE)
_ADDRESS = re.compile(r"KERN_\w+ at (0x[0-9a-f]+)")
_SYSTEM = "/usr/lib/system"
# A .crash names an image by its file or its bundle, with no folder.
_SYSTEM_IMAGE = re.compile(r"dyld|lib(dyld|system_\w+|objc\.A)\.dylib|com\.apple\..*")


def with_crash_reports(root: Outcome, seconds: float, folders: Sequence[str] = _FOLDERS) -> Outcome:
    """Wait for a crashed process's report, which comes late or never. Read its children's too."""
    deadline = time.monotonic() + seconds
    # macOS answers a bad signature with SIGKILL.
    expects_one = has_crashed(root) or root.signal == "SIGKILL"
    while True:
        reports = dict(_reports(folders, root.started_at))
        whole = _with_report(root, reports.get(root.pid))
        if whole.stacks.native_stack or not expects_one or time.monotonic() >= deadline:
            children = (_with_report(each, reports.get(each.pid)) for each in root.descendants)
            return replace(whole, descendants=tuple(children))
        time.sleep(_POLL_SECONDS)


def refusal_in(text: str, host: Host, leaf: str = "") -> Fact | None:
    """In dyld's trace a file that it refuses is just not found. Only its message says why."""
    facts = (x for x in logs.facts_in(text, host, with_prose=False) if isinstance(x, Observed))
    ranked = (x.fact for x in ranking.rank(ranking.read(facts)) if x.cause.blames == "file")
    fact = next((each for each in ranked if not leaf or each.name.file in (leaf, "")), None)
    return fact and replace(fact, basis=Basis.WATCHED, weight=Weight.ERROR)


def killed_over_a_signature(process: Outcome, host: Host) -> Fact | None:
    """The report seldom names the file. A kill inside dyld points to the one that was asked for."""
    fact = refusal_in(process.crash_report, host) if process.signal == "SIGKILL" else None
    innermost = [frame.library for frame in process.stacks.native_stack[:1]]
    asked = process.loads[-1].asked if process.loads else None
    if fact and not fact.library and asked and innermost == [f"{_SYSTEM}/dyld"]:
        guess = f"A guess: it is {asked}, which was being opened."
        return replace(fact, library=asked, evidence=[*fact.evidence, guess])
    return fact


def _reports(folders: Sequence[str], since: float) -> Iterator[tuple[int, str]]:
    """Pids come round again, so an older report is another process's."""
    for folder in folders:
        for file in Path(folder).expanduser().glob("*"):
            with suppress(OSError):
                if file.suffix in (".crash", ".ips") and file.stat().st_mtime >= int(since):
                    text = file.read_text(errors="replace")
                    if pid := _PID.search(text):
                        yield int(pid[1] or pid[2]), text


def _with_report(process: Outcome, text: str | None) -> Outcome:
    if text is None:
        return process
    paths = {os.path.basename(path): path for path in loaded_by(process)}
    paths["org.python.python"] = "Python"

    def path_of(image: str) -> str:
        leaf = os.path.basename(image.strip())
        is_system = _SYSTEM_IMAGE.fullmatch(leaf)
        return f"{_SYSTEM}/{leaf}" if is_system else paths.get(leaf, image)

    stack = tuple(
        Frame(0, frame.library and path_of(frame.library), function=frame.function or None)
        for frame in stacks.native_stack(text)
    )
    address = _ADDRESS.search(text)
    seen = replace(
        process.stacks, native_stack=stack, fault_address=int(address[1], 16) if address else None
    )
    crash = logs.explain_text(text).crash
    signal = process.signal or (crash.signal if crash else None)
    return replace(process, stacks=seen, signal=signal, crash_report=text)
