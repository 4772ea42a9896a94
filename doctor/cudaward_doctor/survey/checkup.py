"""Tries the driver and then the libraries, explains each failure, and tries each cure."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cudaward_doctor import crashes, installed, load_failures, loaders, replay
from cudaward_doctor.installed import catalog, names, remedies, variables
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.releases import driver_file
from cudaward_doctor.survey.inventory import Entry, lookup
from cudaward_doctor.survey.probes import Prober, Target, Trial
from cudaward_proto.report import Finding, Fix, Report

DRIVER = Target("cuda", driver_file())
NO_GPU = ("no-device", "driver-missing")


@dataclass(frozen=True)
class Result:
    trial: Trial
    report: Report | None = None  # None if all went well


class Checkup:
    def __init__(self, prober: Prober, surroundings: Surroundings, entries: list[Entry]) -> None:
        self._prober = prober
        self._around = surroundings
        self._entries = entries
        self._before: list[Target] = []  # what every child starts with
        self._calls = True

    def driver(self) -> Result:
        [trial] = self._run([DRIVER], self._around.env)
        result = self._result(trial)
        self._before = [] if trial.failed else [DRIVER]
        # Each library would call into a driver that dies, and be blamed for it.
        self._calls = not trial.died
        return result

    def libraries(self, targets: Sequence[Target]) -> Iterator[Result]:
        """All in one child, as a program has them. After a failure, another child has the rest."""
        while targets:
            trials = self._run(targets, self._around.env)
            for index, trial in enumerate(trials):
                yield self._result(trial, company=targets[:index])
            if trials[-1].target == DRIVER:
                return
            targets = targets[len(trials) :]

    def _run(self, targets: Sequence[Target], env: Mapping[str, str]) -> list[Trial]:
        """The targets' trials; or only the driver's, if that fails after all."""
        trials = self._prober.run([*self._before, *targets], env, calls=self._calls)
        return trials[:1] if self._before and trials[0].failed else trials[len(self._before) :]

    def _result(self, trial: Trial, company: Sequence[Target] = ()) -> Result:
        if not trial.failed:
            return Result(trial)
        if company and (conflict := self._conflict(trial, company)):
            return Result(trial, conflict)
        report = self._explain(trial, self._around)
        first = self._with_cure(report.findings[0], trial)
        return Result(trial, replace(report, findings=[first, *report.findings[1:]]))

    def _conflict(self, trial: Trial, company: Sequence[Target]) -> Report | None:
        env = self._around.env
        # A hang would cost its deadline again at every try.
        if trial.outcome.hung or self._run([trial.target], env)[-1].failed:
            return None
        pairs = ((other, self._run([other, trial.target], env)) for other in company)
        rival = next((other for other, both in pairs if len(both) == 2 and both[1].failed), None)
        if rival is None:
            return None
        report = self._explain(trial, self._around)
        victim, name = os.path.basename(trial.target.path), os.path.basename(rival.path)
        finding = Finding(
            "library-conflict",
            rival.path,
            f"{victim} works alone, and fails once {name} is loaded.",
            [f"They are {trial.target.path} and {rival.path}.", report.findings[0].summary],
            Fix("Take both from one CUDA release."),
        )
        return replace(report, findings=[finding])

    def _explain(self, trial: Trial, around: Surroundings) -> Report:
        outcome = trial.outcome
        if not trial.died:
            return Report(self._polite_failure(trial, around), outcome.loader, None, trial.step)
        has_begun = trial.step != "start Python"
        library = trial.file if has_begun else None
        report = crashes.explain_death(outcome, step=trial.step, loading=True, library=library)
        return replay.deepen(outcome, report, env=around.env, sys_path=around.sys_path)

    def _polite_failure(self, trial: Trial, around: Surroundings) -> list[Finding]:
        facts, file = trial.facts, trial.file
        if "refusal" in facts:
            path, message = facts["refusal"]
            if os.sep not in file:  # the loader found it by name, and then refused it
                file = lookup(file, around)[0] or file
            return _inspected(file, message, around) or [
                load_failures.explain_refusal(path, message, None, around)
            ]
        if "status" in facts:
            return [_from_status(trial, around)]
        if "wrong" in facts:
            summary = f"{os.path.basename(file)} gave a wrong answer on the GPU."
            fix = Fix("A guess: the GPU or its driver is faulty. Look for Xid lines in `dmesg`.")
            return [Finding("device-fault", file, summary, [facts["wrong"]], fix)]
        if facts.get("gpus") == []:
            return [load_failures.no_device(around.env, "It counts no GPU.", root=around.root)]
        message = f"{file}: undefined symbol: {facts['lacks'][0]}"
        return [load_failures.explain_refusal(file, message, None, around)]

    def _with_cure(self, finding: Finding, trial: Trial) -> Finding:
        target = trial.target
        fix = finding.fix
        if not remedies.is_setting(fix):
            culprit = finding.library or trial.file
            change = load_failures.without_folder_of(culprit, self._around.env)
            spare = self._spare_copy(culprit)
            if not change or spare is None:
                return finding
            if culprit == trial.target.path:
                target = replace(trial.target, path=spare, companions=())
            folder = os.path.dirname(culprit)
            fix = Fix(f"Take {folder} off LD_LIBRARY_PATH, and leave {spare} to serve.", env=change)
        env = variables.applied(self._around.env, fix.env)
        self._prober.progress(f"trying a change of {' and '.join(fix.env)}")
        again = self._run([target], env)[-1]
        if not again.failed:
            is_shadow = fix is not finding.fix and finding.cause.endswith("-on-load")
            cause = "library-shadowed" if is_shadow else finding.cause
            return replace(finding, cause=cause, fix=replace(fix, verified=True))
        left = self._explain(again, replace(self._around, env=env)).findings[0]
        if finding.cause == "device-hidden" and left.cause in NO_GPU:
            return left  # there was nothing to hide
        if fix is not finding.fix:
            return finding
        note = f"The fix was tried, and is not enough: {left.summary}"
        return replace(finding, evidence=[*finding.evidence, note])

    def _spare_copy(self, path: str) -> str | None:
        """Another sound file of the same name."""
        spares = (
            str(entry.copy.path)
            for entry in self._entries
            if entry.is_usable
            and entry.copy.path.name == os.path.basename(path)
            and str(entry.copy.real) != os.path.realpath(path)
        )
        return next(spares, None)


def _inspected(file: str, message: str, around: Surroundings) -> list[Finding]:
    """The loader names only the first fault. Its model finds them all, and their reasons."""
    if os.sep in file:
        with suppress(OSError):
            report = loaders.inspect(file, env=around.env, surroundings=around).report
            return [replace(each, evidence=[message, *each.evidence]) for each in report.findings]
    return []


def _from_status(trial: Trial, around: Surroundings) -> Finding:
    path, status_name, message = trial.facts["status"]
    driver = replace(trial, target=DRIVER).file
    finding = load_failures.from_status(
        driver if path == DRIVER.path else path,
        status_name,
        message,
        around.env,
        driver=driver,
        root=around.root,
    )
    # A library loads its own parts by name, and says only that one of them failed.
    family = catalog.component_of(names.parse(path))
    lookups = trial.outcome.loader.failed_lookups if trial.outcome.loader else []
    parts = [name for name in lookups if catalog.component_of(names.parse(name)) is family]
    if finding.cause == "library-missing" and family and parts:
        searched = [*map(str, around.folders_in("LD_LIBRARY_PATH"))]
        finding = installed.explain_missing(
            parts[-1], requester=path, searched=searched, surroundings=around
        )
        return replace(finding, evidence=[message, *finding.evidence])
    return finding
