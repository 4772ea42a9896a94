"""Explain the death of a watched process. Nothing here touches a file or a process."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from cudaward_doctor import ranking
from cudaward_doctor.causes import corrupt_library, crash, crash_on_load, hang_on_load
from cudaward_doctor.facts import Basis, Death, Fact, Observed, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.watch.records import FailedLookup, Outcome, can_be_culprit
from cudaward_proto.report import Crash, Finding, Fix, Report

# The causes that need no look at the disk.
_CAUSES = [each.cause for each in (corrupt_library, crash, crash_on_load, hang_on_load)]
_OUTPUT_LINES = 6
_LONGEST_LINE = 300
_LOOKUPS_SHOWN = 5
_NULL_PAGE = 4096
_WORKERS_FRAME = re.compile(r"/cudaward_(daemon|kernels)/")
_NOT_THE_USERS = re.compile(r"\(<frozen|/lib/python[\d.]+/(?!\w+-packages)")
_STARTING_A_MODULE = re.compile(r"PyInit_|_imp_(create|exec)_dynamic")
_SIGNAL_MEANINGS = {
    "SIGSEGV": "an invalid memory access",
    "SIGBUS": "an access to mapped memory with nothing behind it",
    "SIGILL": "an instruction that this processor cannot run, or a deliberate trap",
    "SIGFPE": "an arithmetic fault, usually an integer division by zero",
    "SIGABRT": "a call to abort(), as after a failed assertion or an uncaught C++ exception",
    "SIGTRAP": "a breakpoint or a deliberate trap",
    "SIGSYS": "a system call that a sandbox forbids",
}


def explain_death(
    outcome: Outcome,
    *,
    step: str | None,
    loading: bool,
    library: str | None = None,
    finding: Finding | None = None,
) -> Report:
    """Report on a process that had said it was about to do `step`, which concerns `library`.

    `finding` is the process's own diagnosis, when it gave one and was then ended on purpose.
    """
    if finding is not None:
        return Report([finding], outcome.loader, None, step)
    host = Host("macos" if outcome.loader and outcome.loader.kind == "dyld" else "linux")
    death = death_of(outcome, host, step=step, loading=loading, library=library)
    death.is_ours = not _clients_frames(python_stack_of(outcome))
    facts = [
        replace(each, evidence=each.evidence + death.evidence)
        for each in truncation(outcome, death)
    ]
    findings = ranking.judge([*facts, death], _CAUSES)
    return Report(findings, outcome.loader, crash_of(outcome, findings[0].library), step)


def death_of(
    outcome: Outcome, host: Host, *, step: str | None, loading: bool, library: str | None = None
) -> Death:
    stacks = outcome.stacks
    death = Death(host, Basis.WATCHED, signal=outcome.signal, step=step, loading=loading)
    death.weight, death.exit_status, death.hung = Weight.ENDING, outcome.exit_status, outcome.hung
    if outcome.from_outside:
        sender = f" by process {outcome.sender_pid}" if outcome.sender_pid else ""
        evidence = [f"{outcome.signal} was sent{sender}, and is no fault of a library's code."]
        return replace(death, from_outside=True, evidence=evidence)
    death.library, reason, death.is_guess = _culprit(outcome, loading, library)
    # Python reports a failed lookup as an exception; only native code trips over one.
    lookups = [
        lookup
        for lookup in dict.fromkeys(outcome.last_failed_lookups)
        if lookup.requester is None or can_be_culprit(lookup.requester)
    ][-_LOOKUPS_SHOWN:]
    death.manner = _fault(outcome)
    death.evidence = [*_manner(outcome), *filter(None, [reason]), *map(_describe_lookup, lookups)]
    death.evidence += last_words(outcome)
    if not outcome.traced:
        death.evidence.append(
            "The process could not be traced here, so stacks are partial or missing."
        )
    death.failed_lookup = lookups[-1].name if lookups else None
    death.stack_overflow = stacks.stack_overflow
    death.instruction = stacks.instruction if outcome.traced else None
    frames = (frame for frame in python_stack_of(outcome) if not _NOT_THE_USERS.search(frame))
    death.frame = next(frames, None)
    return death


def truncation(outcome: Outcome, death: Death) -> list[Fact]:
    if (file := outcome.truncated) is None:
        return []
    evidence = [
        f"{file.path} has {file.size:,} bytes, but its headers describe at least "
        f"{file.size_needed:,}."
    ]
    ended = f", which ended the attempt to {death.step}" if death.step else ""
    host, fields = death.host, {"reason": f"is cut short{ended}"}
    return [
        Observed(host, Basis.WATCHED, file.path, sign="corrupt", fields=fields, evidence=evidence)
    ]


def crash_of(outcome: Outcome, library: str | None) -> Crash:
    native = _without_repeats([str(frame) for frame in outcome.stacks.native_stack])
    python = _without_repeats(list(python_stack_of(outcome)))
    return Crash(outcome.signal, library, native, python, outcome.exit_status)


def python_stack_of(outcome: Outcome) -> Sequence[str]:
    """On macOS, the one that the process noted, if it died in that very load."""
    functions = (frame.function or "" for frame in outcome.stacks.native_stack)
    is_loading = outcome.in_dlopen or any(map(_STARTING_A_MODULE.match, functions))
    return outcome.stacks.python_stack or (outcome.python_at_last_load if is_loading else ())


def importing(outcome: Outcome) -> bool:
    """Whether a worker died in an import that its client's code had begun."""
    return any(
        "importlib._bootstrap" in frame for frame in _clients_frames(python_stack_of(outcome))
    )


def _clients_frames(stack: Sequence[str]) -> list[str]:
    return list(takewhile(lambda frame: not _WORKERS_FRAME.search(frame), stack))


def of_own_code(report: Report) -> Report:
    """The report on a worker that died in its client's code, which is then the first suspect."""
    if report.crash is None:
        return report
    first, *others = report.findings
    if first.fix.kind == "report":
        where = f"The worker was in your code, in the attempt to {report.step}."
        first = replace(first, fix=Fix(f"{where} Check what that passes to native code."))
    theirs = _clients_frames(report.crash.python_stack)
    return replace(
        report, findings=[first, *others], crash=replace(report.crash, python_stack=theirs)
    )


def _culprit(outcome: Outcome, loading: bool, library: str | None) -> tuple[str | None, str, bool]:
    """The library, the reason, and whether it is a guess."""
    stacks = outcome.stacks
    for frame in stacks.native_stack[stacks.handler_frames :]:
        if frame.suspect:
            place = f", in {frame.function}" if frame.function else ""
            reason = f"The innermost code outside the system's libraries is {frame.suspect}{place}."
            return frame.suspect, reason, False
    # dyld does not say when an initializer has returned.
    is_unfinished = (
        loading or outcome.in_dlopen or (outcome.loader and outcome.loader.kind == "ld.so")
    )
    if is_unfinished and outcome.being_loaded and can_be_culprit(outcome.being_loaded):
        reason = f"The loader had begun to load {outcome.being_loaded} and had not finished."
        return outcome.being_loaded, reason, True
    if library:
        reason = f"No stack frame points to a library; {library} is a guess from the step alone."
        return library, reason, True
    return None, "", False


def _manner(outcome: Outcome) -> list[str]:
    stacks = outcome.stacks
    lines = []
    if outcome.hung:
        lines.append("It did not finish in time, and was killed.")
    elif outcome.signal in _SIGNAL_MEANINGS:
        lines.append(f"{outcome.signal} means {_SIGNAL_MEANINGS[outcome.signal]}.")
    elif outcome.exit_status is not None:
        lines.append("No signal ended the process: something in it called exit.")
    lines += _fault(outcome)
    if stacks.handler_frames:
        lines.append("A signal handler caught the fault, and then ended the process.")
    if not stacks.in_main_thread:
        lines.append("This happened in a thread other than the main one.")
    return lines


def _fault(outcome: Outcome) -> list[str]:
    stacks = outcome.stacks
    if (address := stacks.fault_address) is None:
        return []
    if stacks.stack_overflow:
        meaning = ", at the end of the stack: a stack overflow"
    elif any(frame.address == address and frame.interrupted for frame in stacks.native_stack):
        meaning = f": a call through a {'null' if address == 0 else 'bad'} function pointer"
    else:
        meaning = ": a null pointer" if address < _NULL_PAGE else ""
    return [f"The fault was at address {address:#x}{meaning}."]


def _describe_lookup(lookup: FailedLookup) -> str:
    who = os.path.basename(lookup.requester) if lookup.requester else "the process"
    return f"Just before, {who} looked for {lookup.name}, which could not be loaded."


def last_words(outcome: Outcome) -> list[str]:
    if outcome.output_is_old:
        return []
    lines = [line.rstrip().expandtabs() for line in outcome.output.splitlines() if line.strip()]
    return [f"Output: {line[:_LONGEST_LINE]}" for line in lines[-_OUTPUT_LINES:]]


def _without_repeats(stack: list[str]) -> list[str]:
    """Fold a recursion into one line, so that its callers stay in view."""
    runs = ((line, len(list(run))) for line, run in groupby(stack))
    return [line if count == 1 else f"{line} [{count} times]" for line, count in runs]
