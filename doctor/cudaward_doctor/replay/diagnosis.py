"""Gather the facts of one run. A costlier source is asked only while the failure is unexplained."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cudaward_doctor.facts import Basis, Death, Fact, Weight
from cudaward_doctor.replay import devices, lookups
from cudaward_doctor.replay.run import GPU_WORDS, Run, has_crashed, suspects_on_stack
from cudaward_doctor.watch.records import Outcome
from cudaward_proto.report import Loader, Report

if TYPE_CHECKING:
    from cudaward_doctor.ranking import Verdict


@dataclass(frozen=True)
class Diagnosis:
    run: Run
    verdicts: list[Verdict]  # as `ranking.read` gives them
    process: Outcome | None  # the one that failed
    death: Death | None

    @property
    def loader(self) -> Loader | None:
        """Of the process that did the work, and not of a wrapper."""
        process = self.process
        is_wrapper = process and process.exit_status and not any(x.failed for x in process.loads)
        if process and process.loads and not is_wrapper:
            return process.loader
        return max(reversed(self.run.processes), key=lambda each: len(each.loads)).loader

    def report(self) -> Report:
        if not self.verdicts:
            return Report([], self.loader)
        from cudaward_doctor import crashes, ranking

        findings, death = ranking.findings(ranking.rank(self.verdicts)), self.death
        if death is None or self.process is None:
            return Report(findings, self.loader)
        culprit = self.process.truncated.path if self.process.truncated else death.library
        crash = crashes.crash_of(self.process, culprit) if death.exception is None else None
        return Report(findings, self.loader, crash, death.step)


def diagnose(run: Run) -> Diagnosis:
    process, death = _of_interest(run), None
    facts = [fact for each in run.processes for fact in lookups.facts(run, each)]
    if process:
        from cudaward_doctor.replay import deaths, packages

        death = deaths.death(run, process)
        facts = packages.facts(run, process, [*facts, *deaths.facts(run, process, death)])
    elif run.notes.folders:
        from cudaward_doctor.replay import packages

        facts += packages.emptied(run)
    if not _is_settled(facts):
        facts += devices.facts(run)
    if not _is_settled(facts) and _may_have_said_more(run, facts):
        from cudaward_doctor.replay import output

        facts += output.facts(run, list(facts))
    if process and death and all(fact.weight > Weight.ERROR for fact in facts):
        facts += _suspects(run, process) if not run.has_own_bug and not process.from_outside else ()
        if all(fact.weight > Weight.SUSPECT for fact in facts):
            facts += deaths.out_of_host_memory(run, death)
    facts = [*(facts or devices.unexplained(run)), *filter(None, [death])]
    if not facts:
        return Diagnosis(run, [], process, death)
    from cudaward_doctor import ranking  # a healthy run need not pay for the causes

    return Diagnosis(run, ranking.read(facts), process, death)


def _of_interest(run: Run) -> Outcome | None:
    """The process whose end the report describes. A crash outranks the exits that it caused."""
    crashed = (process for process in run.processes if has_crashed(process))
    hung = [process for process in run.processes if process.hung]
    stuck = (p for p in hung if p.being_loaded or suspects_on_stack(p))
    root = run.root if run.has_failed(run.root) else None
    return next(crashed, None) or next(stuck, None) or root


def _is_settled(facts: list[Fact]) -> bool:
    return any(fact.weight <= Weight.ERROR and fact.basis is not Basis.QUOTED for fact in facts)


def _may_have_said_more(run: Run, facts: list[Fact]) -> bool:
    """The reader of logs takes longer to start than many a healthy import."""
    if run.failed:
        return True
    said = " ".join([run.root.output, *(answer.refusal for answer in run.notes.answers)])
    if GPU_WORDS.search(said) and all(fact.weight is not Weight.BACKGROUND for fact in facts):
        return True
    return any(word in said for word in ("xFormers", "NumPy", "jaxlib", "CuPy"))  # these only warn


def _suspects(run: Run, process: Outcome) -> Iterator[Fact]:
    from cudaward_doctor.replay import clashes, shadowing

    for each in [process] if has_crashed(process) else run.failed:
        yield from shadowing.suspects(run, each)
        yield from clashes.suspects(run, each)
