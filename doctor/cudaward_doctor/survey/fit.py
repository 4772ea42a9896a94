"""Whether the installed packages fit this machine and one another, as far as their files say."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.facts import Basis, BuiltFor, Fact, Unmet
from cudaward_doctor.host import Host
from cudaward_doctor.installed import names
from cudaward_doctor.installed.builds import Framework
from cudaward_doctor.installed.frameworks import is_of_gpu_stack
from cudaward_doctor.sources import libraries, packages
from cudaward_doctor.survey.inventory import Entry, lookup


def facts(frameworks: list[Framework], entries: list[Entry], host: Host) -> Iterator[Fact]:
    stack = [each for each in host.packages.values() if is_of_gpu_stack(each.name)]
    damaged = list(packages.damage(host, stack))
    unmet = [fact for fact in packages.disagreements(host, stack) if _matters(fact)]
    yield from (*damaged, *unmet)
    explained = {x.package.name for x in damaged} | {x.package for x in unmet if x.base == "torch"}
    uses_gpu = any(not each.cpu_only for each in frameworks)
    for framework in (each for each in frameworks if each.distribution.name not in explained):
        if not framework.cpu_only:
            yield from _unmet_needs(framework, entries, host)
            if cuda := names.numbers(framework.cuda or "") if host.shows("driver-works") else ():
                fact = BuiltFor(host, Basis.PREDICTED, framework.core_path, cuda=cuda)
                yield replace(fact, framework=framework, evidence=[framework.evidence])
        # Beside a GPU build of another framework, a CPU-only one is probably meant.
        elif framework.displaced_gpu_build or (host.shows("gpu-present") and not uses_gpu):
            yield packages.cpu_build(host, framework)


def _matters(fact: Unmet) -> bool:
    """A later release of an NVIDIA library than the pinned one is often meant, and works."""
    have, wanted = names.numbers(fact.host.version_of(fact.base)), names.numbers(fact.specifier)
    is_later = have > wanted and have[:1] == wanted[:1]
    is_nvidias = fact.base.startswith(("nvidia-", "cuda-"))
    return is_of_gpu_stack(fact.base) and not (is_nvidias and is_later)


def _unmet_needs(framework: Framework, entries: list[Entry], host: Host) -> Iterator[Fact]:
    assert host.disk
    core = framework.core or framework.site
    wanted = {**dict.fromkeys(framework.opens, core), **framework.needs}
    has_a_runtime = any(x.copy.name.stem == "cudart" and x.is_chosen for x in entries)
    for need in sorted(wanted, key=lambda need: "cudart" not in need):
        name, requester = names.parse(need), wanted[need]
        sound = [entry.copy.path for entry in entries if entry.is_usable and need in entry.names]
        if name.is_driver or any(_finds_by_itself(framework, path) for path in sound):
            continue
        if (sought := lookup(need, host.disk, requester)).path is not None:
            continue
        tried = [attempt.path for attempt in sought.attempts]
        fact = libraries.missing(host, Basis.PREDICTED, need, str(requester), tried)
        # With no GPU, nobody misses what only the GPU's code loads, unless they tried to add it.
        was_meant = libraries.is_on_disk(fact) or (name.stem == "cudart" and has_a_runtime)
        if host.shows("gpu-present") or framework.needs.get(need) == core or was_meant:
            yield fact


def _finds_by_itself(framework: Framework, path: Path) -> bool:
    if not path.is_relative_to(framework.site):
        return False
    package = path.relative_to(framework.site).parts[0]
    return framework.finds_wheels or package.startswith(framework.name)
