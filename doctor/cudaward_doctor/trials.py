"""Try the proposed fixes, for every command that can run its subject again.

| the fix | how it is tried |
|---|---|
| variables | set for the rerun; the setting grows if that uncovers another library |
| an order of imports | the module is imported first |
| a link | made in a temporary folder, which tests the diagnosis but not the very command |
| packages | installed in a temporary folder that comes before the user's own |

A cure verifies the fix, and makes a guess certain. A guess whose fix fails is dropped. A certain
cause whose fix fails gets its next proposal, or none. A trial that the command overrides, by
setting the variable itself, proves nothing. The user's files are never changed.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from cudaward_doctor import ranking, trial_packages
from cudaward_doctor.cause import Odds, Verdict
from cudaward_doctor.facts import Module, Weight
from cudaward_doctor.fixes.proposal import advise
from cudaward_doctor.installed.variables import Changes, applied, entries, with_entry

_MOST_TRIALS = 4
_MOST_ROUNDS = 6  # a program that opens its libraries one by one shows one fault a run
_NO_GPU = ("no-device", "driver-missing")


class Rerun(NamedTuple):
    verdicts: list[Verdict]  # ranked
    has_failed: bool

    @property
    def faults(self) -> list[Verdict]:
        return [each for each in self.verdicts if each.weight is not Weight.BACKGROUND]


@dataclass
class Trier:
    env: Mapping[str, str]
    rerun: Callable[[Changes, Module | None], Rerun]
    progress: Callable[[str], None]
    announce: Callable[[str], None] | None = None  # tells of a download; with none, none is made

    def run(self, verdicts: list[Verdict]) -> list[Verdict]:
        """`verdicts` are as `ranking.read` gives them, and so is the result."""
        tried: list[object] = []
        for _ in range(_MOST_TRIALS):
            ranked = ranking.rank(verdicts)
            chosen = next((x for x in ranked if self._can_try(x) and _key(x) not in tried), None)
            if chosen is None:
                break
            tried.append(_key(chosen))
            group = [each for each in ranked if _key(each) == _key(chosen)]
            results = self._try(group)
            done = {(each.fact, each.cause) for each in group}
            verdicts = [*results, *(x for x in verdicts if (x.fact, x.cause) not in done)]
            if any(each.verified for each in results):
                return [x for x in verdicts if x.verified or x.weight is not Weight.SUSPECT]
        return verdicts

    def _can_try(self, verdict: Verdict) -> bool:
        proposal = verdict.proposal
        if proposal.kind == "install":
            return bool(self.announce and proposal.install)
        sets_variables = proposal.kind == "variables" and proposal.env
        return bool(proposal.link or proposal.import_first or sets_variables)

    def _try(self, group: list[Verdict]) -> list[Verdict]:
        first, proposal = group[0], group[0].proposal
        if proposal.import_first:
            self.progress(f"Trying again with {proposal.import_first.name} imported first")
            after = self.rerun({}, proposal.import_first)
        elif proposal.kind == "variables":
            return self._try_variables(group)
        else:
            with tempfile.TemporaryDirectory(prefix="cudaward-") as folder:
                if proposal.link:
                    return [self._try_link(first, folder, *proposal.link)]
                assert self.announce
                self.progress("Waiting for pip")
                try:
                    changes = trial_packages.install(group, folder, self.env, self.announce)
                except trial_packages.NotInstalled as error:
                    return [_noted(x, f"The fix could not be tried: {error}") for x in group]
                self.progress(f"Trying again with {first.proposal.install[-1]}")
                after = self.rerun(changes, None)
                if wider := trial_packages.in_reach(after.faults, folder, self.env, changes):
                    after = self.rerun(wider, None)
        return [judged for each in group if (judged := _judged(each, after))]

    def _try_variables(self, group: list[Verdict]) -> list[Verdict]:
        changes, uncovered = dict(group[0].proposal.env), list[Verdict]()
        for _ in range(_MOST_ROUNDS):
            settings = (f"{k} unset" if v is None else f"a new {k}" for k, v in changes.items())
            self.progress(f"Trying again with {', '.join(settings)}")
            after = self.rerun(changes, None)
            known = {each.identity for each in group + uncovered}
            fresh = [
                each
                for each in after.faults
                if each.proposal.kind == "variables"
                and each.proposal.env
                and not each.is_guess
                and not _undoes(self.env, changes, dict(each.proposal.env))
            ]
            if not fresh or any(each.identity in known for each in fresh):
                break
            uncovered += fresh
            changes |= fresh[0].proposal.env
        else:
            return group
        first = group[0]
        overridden = [x for x in changes if first.fact.host.env.get(x) != self.env.get(x)]
        if overridden and _is_left(first, after):
            note = f"The command sets {overridden[0]} itself, so make the change there."
            return [_noted(each, note) for each in group]
        whole = (replace(x, proposal=replace(x.proposal, env=changes)) for x in group + uncovered)
        return [judged for each in whole if (judged := _judged(each, after))]

    def _try_link(self, verdict: Verdict, folder: str, target: str, name: str) -> Verdict:
        self.progress(f"Trying again with a temporary link called {name}")
        os.symlink(target, os.path.join(folder, name))
        after = self.rerun(with_entry(self.env, verdict.fact.host.variable, folder), None)
        is_cured = _is_cured(verdict, after)
        result = "it runs." if is_cured else f"it still fails: {after.verdicts[0].summary}"
        return _noted(verdict, f"Tried: with such a link in a temporary folder, {result}")


def _key(verdict: Verdict) -> object:
    """Verdicts with one key are tried together."""
    proposal = verdict.proposal
    plain = proposal.kind == "install" and not any(x.startswith("-") for x in proposal.install)
    packages = proposal.install if not plain or verdict.is_guess or not proposal.env else ()
    return proposal.kind, dict(proposal.env), packages, proposal.link, proposal.import_first


def _is_cured(verdict: Verdict, after: Rerun) -> bool:
    """The lack of a GPU, or of a build for one, may remain, unless the fix was to bring it."""
    left = after.faults if verdict.cause.blames == "file" else after.verdicts
    if verdict.cause.name in ("package-mismatch", "broken-install"):
        left = [each for each in left if each.cause.name != "cpu-only-build"]
    return not after.has_failed and not left


def _is_left(verdict: Verdict, after: Rerun) -> bool:
    own = (verdict.identity, (verdict.cause.name, ""))
    return any(each.identity in own for each in after.verdicts)


def _judged(verdict: Verdict, after: Rerun) -> Verdict | None:
    if _is_cured(verdict, after):
        weight = min(verdict.weight, Weight.ERROR) if verdict.is_guess else verdict.weight
        return replace(verdict, verified=True, odds=Odds.CERTAIN, weight=weight)
    left = after.verdicts[0]
    if verdict.cause.name == "device-hidden" and left.cause.name in _NO_GPU:
        return left  # there was nothing to hide
    if not verdict.is_guess and not _is_left(verdict, after):
        note = f"Tried: the fix below clears this fault, and leaves another: {left.summary}"
        return _noted(verdict, note)
    if verdict.proposal.otherwise is None and verdict.is_guess:
        return None
    no_other = advise("The one fix that is known was tried, and did not help. See the evidence.")
    noted = _noted(verdict, f"Tried in vain: {verdict.proposal.text}")
    return replace(noted, proposal=verdict.proposal.otherwise or no_other)


def _noted(verdict: Verdict, note: str) -> Verdict:
    return replace(verdict, evidence=[*verdict.evidence, note], verified=False)


def _undoes(env: Mapping[str, str], tried: Changes, following: Changes) -> bool:
    """Whether `following` puts back what `tried` took out, so that the trial caused its fault."""
    during = applied(env, tried)
    after = applied(during, following)
    return any(
        (set(entries(env, name)) - set(entries(during, name))) & set(entries(after, name))
        for name in tried
    )
