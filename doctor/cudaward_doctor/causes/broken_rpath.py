"""The search paths that are written in a file cannot work: RPATH, RUNPATH or LC_RPATH."""

import os
from dataclasses import replace

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, inspect, shows
from cudaward_doctor.causes._files import missed
from cudaward_doctor.facts import NotFound, Observed, Weight
from cudaward_doctor.fixes import search_path
from cudaward_doctor.fixes.proposal import Proposal, command, run
from cudaward_doctor.installed import catalog
from cudaward_doctor.installed.search import Miss

_TEXT = (
    "Add the folder that holds it to {variable}, or write it into the file with patchelf or "
    "`install_name_tool -add_rpath`. dyld takes $ORIGIN literally."
)
cause = Cause(
    "broken-rpath",
    "The package's own run paths do not lead to {lib}.",
    _TEXT,
    Check(inspect, "shows where each run path leads"),
    overrides=("library-off-path",),
)


@cause.rule(NotFound)
def _cannot_lead_there(fact: NotFound) -> Verdict | None:
    host, file, found = fact.host, fact.name.file, missed(fact, Miss.OFF_PATH)
    who = os.path.basename(fact.requester or "") or "The package"
    summary = f"{who} cannot find {file}, because its run paths are broken."
    if fact.is_quoted:
        is_shown = shows("bad-rpath", unless=("variables-dropped",))(fact)
        is_shown &= not fact.name.is_driver
        if not is_shown and not (fact.library or "").startswith("@rpath"):
            return None
        proposal = Proposal("variables", _TEXT.format(variable=host.variable))
        odds = Odds.LIKELY if is_shown else Odds.UNLIKELY
        return cause.verdict(fact, summary, proposal, odds, host.evidence("bad-rpath"))
    if not fact.bad_run_paths or fact.set_too_late:
        return None
    if found is None:
        release = catalog.release_of(fact.name)
        what = f"CUDA {release}'s lib folder" if release else "its folder"
        proposal = Proposal("variables", f"Once it is installed, put {what} on {host.variable}.")
        weight = max(fact.weight, Weight.WARNING) if fact.search else fact.weight
        return cause.verdict(fact, summary, proposal, evidence=fact.bad_run_paths, weight=weight)
    proposal = search_path.reach(fact, found.copy.path)
    if proposal.env:
        rewrite = search_path.rewrite(fact, found.copy.path)
        proposal = replace(proposal, commands=(rewrite,)).adding("Or write it into the file.")
    return cause.verdict(fact, summary, proposal, evidence=fact.bad_run_paths)


def _drop_repeat(fact: Observed) -> Proposal:
    text = "Update its package, which is what helps in conda. Or delete one, and sign it again."
    if not (fact.library and (entry := fact.fields.get("word"))):
        return run(text)
    path = fact.host.seen(fact.library)
    deletion = command(fact.host, "install_name_tool", "-delete_rpath", entry, path)
    return run(text, deletion, command(fact.host, "codesign", "-fs", "-", path))


cause.root(
    "{lib} (duplicate LC_RPATH {word}",
    "{path} has the same LC_RPATH twice, which dyld refuses since macOS 15.4.",
    _drop_repeat,
    name="repeated-rpath",
)
