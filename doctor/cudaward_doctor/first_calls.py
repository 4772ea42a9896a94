"""The facts behind a load or a first call that failed, in a worker or in one of our probes."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from cudaward_doctor import logs, ranking
from cudaward_doctor.facts import Basis, Fact, NotFound, Observed, Unresolved, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.installed import catalog, names, variables
from cudaward_doctor.sources import kernel, libraries, observed

_OF_THE_KERNEL = ("no-device", "driver-not-ready", "driver-mismatch", "permission-denied")


def refusal(host: Host, path: str, message: str) -> list[Fact]:
    """Never empty. The loader names only the first fault; its model finds all, and why."""
    fact = _likeliest(message, host) or observed(host, Basis.WATCHED, "unmappable", path)
    if isinstance(fact, Unresolved):
        fact.user = fact.user or path
    else:
        fact.library = fact.library or path
    if os.path.isfile(path):
        from cudaward_doctor import loaders

        with suppress(OSError):
            predicted = loaders.predict(path, host)
            if any(_parties(each) & _parties(fact) for each in predicted):
                ranked = dict.fromkeys(x.fact for x in ranking.rank(ranking.read(predicted)))
                return [replace(each, evidence=[message, *each.evidence]) for each in ranked]
    if isinstance(fact, NotFound):
        # ld.so says the same of a file for another processor, which the search then finds.
        name = fact.library or path
        return [_missing(host, Basis.WATCHED, name, None if name == path else path, message)]
    return [replace(fact, basis=Basis.WATCHED, weight=Weight.ERROR, evidence=[message])]


def status(
    host: Host, path: str, status: str, message: str, failed_lookups: Sequence[str] = ()
) -> Fact:
    """`status` is a name, or a number as in "CUDA error 3", that a call into `path` returned."""
    host = replace(host, traits={**host.traits, "never-forks": "", "driver-loaded": ""})
    fact, name = _likeliest(status, host), names.parse(path)
    if not fact and name.stem == "cuda" and (number := re.search(r"\((\d+)\)$", message)):
        fact = _likeliest(f"CUDA error {number[1]}", host)
    if isinstance(fact, NotFound):  # a library could not load a part of its own
        fact = libraries.missing(host, Basis.PROBED, fact.library or "", path)
    fact = fact or Observed(host, Basis.PROBED, sign="refused-start", weight=Weight.SYMPTOM)
    fact.basis, fact.evidence = Basis.PROBED, [f"{path}: {message}"]
    if isinstance(fact, Observed):
        fact.library = path
        fact.weight = Weight.SYMPTOM if fact.weight is Weight.SYMPTOM else Weight.ERROR
    cause = ranking.read([fact])[0].cause.name
    if cause in _OF_THE_KERNEL and (deeper := kernel.fault(host)):
        return replace(deeper, evidence=[message, *deeper.evidence])
    if cause == "library-missing" and (family := catalog.component_of(name)):
        # The status says only that some part was not loaded, and the loader's trace says which.
        for part in reversed(failed_lookups):
            if catalog.component_of(names.parse(part)) is family:
                return _missing(host, Basis.PROBED, part, path, message)
    return fact


def _likeliest(text: str, host: Host) -> Fact | None:
    verdicts = ranking.rank(ranking.read(logs.facts_in(text, host, with_prose=False)))
    return verdicts[0].fact if verdicts else None


def _parties(fact: Fact) -> set[str]:
    return {fact.name.stem, os.path.basename(getattr(fact, "user", None) or "")} - {""}


def _missing(host: Host, basis: Basis, name: str, requester: str | None, message: str) -> Fact:
    searched = variables.entries(host.env, host.variable)
    fact = libraries.missing(host, basis, name, requester, searched)
    return replace(fact, evidence=[message, *fact.evidence])
