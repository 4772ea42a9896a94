"""Run the target again for the trier of fixes, and for an order of imports that may work."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from cudaward_doctor import ranking
from cudaward_doctor.facts import Basis, Clash, Module, Weight
from cudaward_doctor.installed.variables import Changes, applied
from cudaward_doctor.ranking import Verdict
from cudaward_doctor.replay.diagnosis import Diagnosis, diagnose
from cudaward_doctor.replay.target import Target
from cudaward_doctor.trials import Rerun, Trier

_MAY_DEPEND_ON_ORDER = ("crash", "crash-on-load", "hang-on-load", "symbol-missing")


def with_fixes_tried(
    diagnosis: Diagnosis,
    target: Target,
    progress: Callable[[str], None],
    announce: Callable[[str], None] | None,
) -> Diagnosis:
    def rerun(changes: Changes, first: Module | None) -> Rerun:
        changed = replace(target, env=applied(target.env, changes), import_first=first)
        after = diagnose(changed.run())
        return Rerun(ranking.rank(after.verdicts), after.process is not None)

    before = [*_blind_guess(diagnosis, target), *diagnosis.verdicts]
    verdicts = Trier(target.env, rerun, progress, announce).run(before)
    is_cured, left = any(each.verified for each in verdicts), {each.fact for each in verdicts}
    for clash in (each.fact for each in before if target.modules and not is_cured):
        if isinstance(clash, Clash) and clash.later and clash not in left:
            progress(f"Trying {clash.later.name} alone")
            if diagnose(replace(target, modules=(clash.later.name,)).run()).process is None:
                note = f"Tried: {clash.later.name} imports well alone, and fails in either order."
                sure = replace(clash, weight=Weight.ROOT, is_doubtful=False, in_either_order=True)
                verdicts += ranking.read([replace(sure, evidence=[*clash.evidence, note])])
    for verdict in (each for each in verdicts if each.verified and target.modules):
        if first := verdict.proposal.import_first:
            order = ", ".join(dict.fromkeys([first.name, *target.modules]))
            command = shlex.join([*target.command, "-c", f"import {order}"])
            verdict.proposal = replace(verdict.proposal, commands=(command,))
    return replace(diagnosis, verdicts=verdicts)


def _blind_guess(diagnosis: Diagnosis, target: Target) -> list[Verdict]:
    """No clash is in view, but a module that fails after others may still work before them."""
    process, run, importing = diagnosis.process, diagnosis.run, diagnosis.run.notes.importing
    place = target.modules.index(importing) if importing in target.modules else 0
    if not (process and importing and place) or run.has_own_bug:
        return []
    if ranking.rank(diagnosis.verdicts)[0].cause.name not in _MAY_DEPEND_ON_ORDER:
        return []
    culprit = next((x for x in reversed(process.global_scope) if "-packages/" in x), None)
    clash = Clash(run.host(process), Basis.WATCHED, culprit, victim=importing, weight=Weight.ROOT)
    earlier = " and ".join(target.modules[:place])
    guess = replace(clash, earlier=earlier, later=Module(importing), is_doubtful=True)
    return ranking.read([guess])
