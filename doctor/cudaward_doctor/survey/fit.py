"""Whether the installed frameworks fit this machine, as far as their files can say."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cudaward_doctor import installed
from cudaward_doctor.installed import builds, names, variables
from cudaward_doctor.installed.builds import Framework
from cudaward_doctor.installed.names import Version
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.releases import DRIVER, RELEASES
from cudaward_doctor.survey.inventory import Entry, lookup
from cudaward_proto.report import Finding, Fix

# The first CUDA that knows each major compute capability, and the oldest GPU of each CUDA.
_FIRST_RELEASE = {7: (9, 0), 8: (11, 0), 9: (11, 8), 10: (12, 8), 11: (13, 0), 12: (12, 8)}
_OLDEST_GPU: Mapping[int, Version] = {each.version[0]: each.oldest_gpu for each in RELEASES}
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


@dataclass(frozen=True)
class Gpus:
    """What the driver said, if it got so far."""

    exist: bool
    release: Version = ()  # the newest CUDA that the driver runs
    capability: Version = ()  # of the first


def findings(
    frameworks: list[Framework], entries: list[Entry], gpus: Gpus, surroundings: Surroundings
) -> Iterator[Finding]:
    uses_gpu = any(not each.cpu_only for each in frameworks)
    for framework in frameworks:
        if framework.cpu_only:
            # Beside a GPU build of another framework, a CPU-only one is probably meant.
            if framework.has_displaced_gpu_build or (gpus.exist and not uses_gpu):
                yield builds.finding_for(framework, surroundings)
            continue
        yield from _unmet_needs(framework, entries, gpus, surroundings)
        yield from _against_the_gpu(framework, gpus)
        if framework.name == "cupy" and framework.overwritten:
            yield _overlap(framework, surroundings)
    yield from _against_torch(frameworks, surroundings)


def _unmet_needs(
    framework: Framework, entries: list[Entry], gpus: Gpus, surroundings: Surroundings
) -> Iterator[Finding]:
    """One finding for each cause: the other libraries are nearly always the same story."""
    core = framework.core or framework.site
    wanted = {**dict.fromkeys(framework.opens, core), **framework.needs}
    found: dict[str, list[Finding]] = {}
    for need in sorted(wanted, key=lambda need: "cudart" not in need):
        name, requester = names.parse(need), wanted[need]
        sound = [entry.copy.path for entry in entries if entry.is_usable and need in entry.names]
        if name.is_driver or any(_finds_by_itself(framework, path) for path in sound):
            continue
        path, _, tried = lookup(need, surroundings, requester)
        if path is not None:
            continue
        finding = installed.explain_missing(
            need, requester=str(requester), searched=tried, surroundings=surroundings
        )
        stops_import = framework.needs.get(need) == core
        # With no GPU, nobody misses what only the GPU's code loads, unless they tried to add it.
        was_meant = finding.cause not in ("library-missing", "version-mismatch") or (
            name.stem == "cudart"
            and any(each.copy.name.stem == "cudart" and each.is_chosen for each in entries)
        )
        if gpus.exist or stops_import or was_meant:
            found.setdefault(finding.cause, []).append(finding)
    for first, *others in found.values():
        yield _merged(first, others, surroundings.env)


def _finds_by_itself(framework: Framework, path: Path) -> bool:
    if not path.is_relative_to(framework.site):
        return False
    package = path.relative_to(framework.site).parts[0]
    return framework.finds_wheels or package.startswith(framework.name)


def _merged(first: Finding, others: list[Finding], env: Mapping[str, str]) -> Finding:
    group = [first, *others]
    commands = list(dict.fromkeys(command for each in group for command in each.fix.commands))
    changes = variables.combined(env, (each.fix.env for each in group))
    fix = replace(first.fix, commands=commands, env=changes)
    also = [f"The same goes for {', '.join(str(each.library) for each in others)}."] * bool(others)
    return replace(first, evidence=first.evidence + also, fix=fix)


def _against_the_gpu(framework: Framework, gpus: Gpus) -> Iterator[Finding]:
    built = names.numbers(framework.cuda or "")
    if not built:
        return
    what = f"{framework.distribution} is built for CUDA {framework.cuda}"
    core = str(framework.core) if framework.core else None
    if gpus.release and gpus.release[0] < built[0]:
        summary = f"{what}, and the driver runs CUDA up to {names.dotted(gpus.release)}."
        oldest = _OLDEST_DRIVER.get(built[0])
        driver = f"driver {oldest} or later" if oldest else "a newer driver"
        fix = Fix(f"Install {driver}, or a build for CUDA {gpus.release[0]}.")
        yield Finding("driver-too-old", DRIVER, summary, [framework.evidence], fix)
    if not gpus.capability:
        return
    gpu, first = names.dotted(gpus.capability), _FIRST_RELEASE.get(gpus.capability[0], ())
    if gpus.capability < _OLDEST_GPU.get(built[0], ()):
        summary = f"{what}, which has dropped compute capability {gpu}."
        fix = Fix(f"Install a build for a CUDA older than {built[0]}.")
        yield Finding("gpu-unsupported", core, summary, [framework.evidence], fix)
    elif built < first[: len(built)]:
        summary = f"{what}, which is older than this GPU ({gpu}). A guess: it has no code for it."
        evidence = [framework.evidence, "Only kernels that it ships as PTX can run, after a wait."]
        fix = Fix(f"Install a build for CUDA {names.dotted(first)} or later.")
        yield Finding("gpu-unsupported", core, summary, evidence, fix)


def _overlap(framework: Framework, surroundings: Surroundings) -> Finding:
    rivals = [framework.distribution, *framework.overwritten]
    commands = [
        surroundings.pip("uninstall", "-y", *(each.name for each in rivals)),
        surroundings.pip("install", framework.distribution.name),
    ]
    return Finding(
        "library-conflict",
        str(framework.core),
        f"{' and '.join(map(str, rivals))} have overwritten each other's files.",
        [f"Each of them installs {framework.core}."],
        Fix("Uninstall them all, then install the one for your CUDA.", commands=commands),
    )


def _against_torch(frameworks: list[Framework], surroundings: Surroundings) -> Iterator[Finding]:
    """PyTorch's companions refuse a PyTorch of another CUDA major."""
    majors = {each.name: names.numbers(each.cuda)[0] for each in frameworks if each.cuda}
    for each in frameworks:
        if each.name.startswith("torch") and majors.keys() >= {"torch", each.name}:
            ours, theirs = majors[each.name], majors["torch"]
            if ours != theirs:
                summary = f"{each.name} is built for CUDA {ours}, and torch for CUDA {theirs}."
                command = surroundings.pip("install", "--force-reinstall", "torch", each.name)
                fix = Fix("Install both together, from one index.", commands=[command])
                yield Finding("version-mismatch", str(each.core), summary, [each.evidence], fix)
