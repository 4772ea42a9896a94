"""From facts to findings, for every command and for the daemon.

1. Every cause reads every fact. Where one is certain, the guesses and the causes that it overrides
   are dropped. A sign whose other causes are all ruled out is certain.
2. Errors come before warnings, and those before symptoms. Among errors, what was watched comes
   before what was probed, predicted or quoted. Then what is certain comes before a guess, and an
   earlier line before a later one.
3. A symptom, such as a line about falling back to the CPU, is the consequence of any fault before
   it in that order. So is a quoted message that only repeats one.
4. The other guesses at the first fact follow the facts that weigh as much as it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cudaward_doctor.cause import SURVEY, Cause, Check, Odds, Verdict, sign_of
from cudaward_doctor.causes import all_causes
from cudaward_doctor.facts import Basis, Death, Fact, Observed, Weight
from cudaward_doctor.installed import names, variables
from cudaward_proto.report import Finding

__all__ = ["Verdict", "findings", "judge", "rank", "read"]

_SAME_MESSAGE = 300  # characters
_SAME_WORDS = 70
_MOST_QUOTED = 8


def judge(facts: Iterable[Fact], causes: Sequence[Cause] = ()) -> list[Finding]:
    return findings(rank(read(facts, causes)))


def read(facts: Iterable[Fact], causes: Sequence[Cause] = ()) -> list[Verdict]:
    """Each fact's verdicts in turn, the likeliest first."""
    return [each for fact in facts for each in _verdicts(fact, causes or all_causes())]


def _verdicts(fact: Fact, causes: Sequence[Cause]) -> list[Verdict]:
    sign = sign_of(fact) if isinstance(fact, Observed) else None
    listed = sign.causes if sign else ()
    verdicts = [verdict for cause in causes if (verdict := cause.read(fact))]
    if sign and fact.is_sure and not sign.is_guess:
        if [each.cause.name for each in verdicts] == [listed[0]]:
            verdicts[0].odds = Odds.CERTAIN
        elif fact.weight is Weight.SYMPTOM:  # what else is known has settled it
            for each in (each for each in verdicts if not each.is_guess):
                each.weight = Weight.WARNING
    certain = [each for each in verdicts if not each.is_guess]
    # A guess that is deeper than what is certain is still worth its place.
    deeper = [
        x
        for x in verdicts
        if x.odds is Odds.LIKELY and any(c.cause.name in x.cause.overrides for c in certain)
    ]
    overridden = {name for each in certain for name in each.cause.overrides}
    kept = [each for each in deeper + certain or verdicts if each.cause.name not in overridden]

    def order(verdict: Verdict) -> tuple[bool, Odds, Weight, int]:
        place = listed.index(verdict.cause.name) if verdict.cause.name in listed else -1
        return verdict not in deeper, verdict.odds, verdict.weight, place

    return sorted(kept, key=order)


def rank(verdicts: Iterable[Verdict]) -> list[Verdict]:
    groups: dict[Fact, list[Verdict]] = {}
    for verdict in verdicts:
        groups.setdefault(verdict.fact, []).append(replace(verdict, evidence=[*verdict.evidence]))
    kept: list[list[Verdict]] = []
    for group in sorted(groups.values(), key=lambda group: _order(group[0])):
        if earlier := next((each for each in kept if _explains(each, group[0])), None):
            earlier[0].evidence += _trace_of(group[0])
        else:
            kept.append(group)
    firsts = [each for group in kept for each in group if each is group[0] or not each.is_guess]
    others = [each for group in kept[:1] for each in group if each not in firsts]
    strong = sum(each.weight <= firsts[0].weight for each in firsts)
    unique: dict[tuple[str, str], Verdict] = {}
    for verdict in [*firsts[:strong], *others, *firsts[strong:]]:
        alike = (x for x in unique.values() if _has_one_remedy(x, verdict))
        if verdict.identity not in unique and (first := next(alike, None)):
            first.evidence.append(f"The same goes for {verdict.library}.")
        else:
            unique.setdefault(verdict.identity, verdict)
    quoted = [each for each in unique.values() if each.fact.is_quoted]
    return _with_one_setting([x for x in unique.values() if x not in quoted[_MOST_QUOTED:]])


def _order(verdict: Verdict) -> tuple[Weight, Basis, Weight, bool, bool, int]:
    fact, is_quoted = verdict.fact, verdict.fact.is_quoted
    tier = max(verdict.weight, Weight.ERROR)
    is_vague = is_quoted and not verdict.library
    return tier, fact.basis, verdict.weight, verdict.is_guess, is_vague, fact.position


def _explains(group: list[Verdict], later: Verdict) -> bool:
    earlier = group[0]
    if later.weight is Weight.BACKGROUND:
        return False
    if later.weight is Weight.SYMPTOM:
        return earlier.weight < later.weight or earlier.cause is later.cause
    if later.weight in (Weight.SUSPECT, Weight.ENDING):
        return earlier.weight < later.weight
    is_vague = not later.library and later.subject is None
    is_repeat = is_vague and any(each.cause is later.cause for each in group)
    if not later.fact.is_quoted:
        return is_repeat
    distance = abs(earlier.fact.position - later.fact.position)
    is_weightier = earlier.fact.is_quoted and earlier.weight < later.weight
    if earlier.library and later.library:
        first, second = names.parse(earlier.library), names.parse(later.library)
        is_same = second.stem in (first.stem, not second.format and first.stem.partition("_")[0])
        return is_same or (is_weightier and distance == 0)
    return is_repeat or (is_weightier and distance < _SAME_MESSAGE)


def _has_one_remedy(one: Verdict, other: Verdict) -> bool:
    is_alike = (one.cause, one.odds, one.proposal) == (other.cause, other.odds, other.proposal)
    return is_alike and one.proposal.kind == "install" and bool(one.library and other.library)


def _trace_of(consequence: Verdict) -> list[str]:
    """What a consequence adds to the evidence for its cause."""
    fact = consequence.fact
    if fact.weight is Weight.SUSPECT:
        return []
    if not isinstance(fact, Death) or fact.is_quoted:
        return fact.evidence[:1]
    return (
        []
        if fact.exception is not None and not fact.manner
        else [consequence.summary, *fact.manner]
    )


def _with_one_setting(verdicts: list[Verdict]) -> list[Verdict]:
    """Each fix gives a variable's whole value, so several would undo one another."""
    sure = [x for x in verdicts if x.proposal.env and not x.is_guess and x.fact.host.disk]
    if sure[1:]:
        changes = variables.combined(sure[0].fact.host.env, [dict(x.proposal.env) for x in sure])
        for verdict in sure:
            verdict.proposal = replace(verdict.proposal, env=changes)
    return verdicts


def findings(ranked: Sequence[Verdict]) -> list[Finding]:
    return [_finding(each, [x for x in ranked if x.fact is each.fact]) for each in ranked]


def _finding(verdict: Verdict, alternatives: list[Verdict]) -> Finding:
    fact, summary, proposal = verdict.fact, verdict.summary, verdict.proposal
    library, check = verdict.library, None
    if verdict.is_guess:
        label = "Best guess" if verdict is alternatives[0] else "Another guess"
        summary = f"{label if alternatives[1:] else 'A guess'}: {summary}"
    if fact.host.disk is None and fact.is_quoted:
        library = library and names.parse(library).file
        check = _check(verdict) if verdict.is_guess else None
    if check:
        proposal = proposal.adding(f"This is the cause if the first command below {check.shows}.")
    fix = proposal.spelled_for(fact.host, is_guess=verdict.is_guess, verified=verdict.verified)
    if check:
        fix.commands.insert(
            0, check.command if isinstance(check.command, str) else check.command(fact)
        )
    evidence = _distinct([*fact.evidence, *verdict.evidence], fact.is_quoted)
    basis = fact.basis.name.lower()
    return Finding(verdict.cause.name, library, summary, evidence, fix, verdict.is_guess, basis)


def _check(verdict: Verdict) -> Check | None:
    """One that runs on the log's system."""
    cause, host = verdict.cause, verdict.fact.host
    program = cause.check.command.split()[0] if isinstance(cause.check.command, str) else "cudaward"
    if host.system == "windows":
        is_portable = program in ("python", "nvidia-smi", "compute-sanitizer")
        return cause.on_windows or (cause.check if is_portable else None)
    if host.system == "macos" and program not in ("cudaward", "python", "printenv"):
        return Check(SURVEY, "names it too")
    return cause.check


def _distinct(lines: list[str], are_quoted: bool) -> list[str]:
    """Two rules may quote overlapping parts of one line."""
    kept: list[str] = []
    for line in dict.fromkeys(lines):
        ends = line.strip(".")[:_SAME_WORDS], line.strip(".")[-_SAME_WORDS:]
        if not (are_quoted and any(end in other for end in ends for other in kept)):
            kept.append(line)
    return kept
