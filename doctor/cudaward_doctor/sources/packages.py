"""Python packages that disagree with one another, are damaged, or were built without CUDA."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

from cudaward_doctor.facts import Basis, CpuBuild, Damaged, Unmet
from cudaward_doctor.host import Host
from cudaward_doctor.installed import builds
from cudaward_doctor.installed.builds import Framework
from cudaward_doctor.installed.distributions import Distribution, claimants
from cudaward_doctor.installed.surroundings import site_of

_BINARY = re.compile(r".*\.(pyd|dll|dylib|so[.\d]*)")
_RELEASE = re.compile(r"\d+(\.\d+)*(\.post\d+)?(\+[\w.]+)?")  # not a vendor's build or a nightly


def disagreements(host: Host, among: Collection[Distribution]) -> Iterator[Unmet]:
    """By `Requires-Dist`, and by the build tags of PyTorch's packages."""
    for package in among:
        yield from list(_unmet_requirements(host, package)) or _other_build_tag(host, package.name)


def _unmet_requirements(host: Host, package: Distribution) -> Iterator[Unmet]:
    for wanted in package.requirements:
        base, specifier = host.packages.get(wanted.name), str(wanted.specifier)
        if base and _RELEASE.fullmatch(base.version) and base.version not in wanted.specifier:
            evidence = [f"{package} requires {base.name}{specifier}.", f"{base} is in {base.site}."]
            fact = Unmet(host, Basis.PREDICTED, package=package.name, base=base.name)
            yield replace(fact, specifier=specifier, evidence=evidence)


def _other_build_tag(host: Host, package: str) -> Iterator[Unmet]:
    if package in ("torchvision", "torchaudio"):
        own, torch = host.version_of(package), host.version_of("torch")
        ours, theirs = (re.search(r"\+(cpu|cu\d\d)", version) for version in (own, torch))
        if ours and theirs and ours[1] not in (theirs[1], "cpu"):
            evidence = [f"{package} is {own}, and torch is {torch}."]
            yield Unmet(host, Basis.PREDICTED, package=package, base="torch", evidence=evidence)


def damage(host: Host, among: Collection[Distribution]) -> Iterator[Damaged]:
    """By `RECORD`. conda and the system's packagers rewrite files, and keep their own records."""
    for package in (each for each in among if each.installer in ("", "pip", "uv")):
        fact = _gone(host, package) or _overwritten(host, package)
        if fact and not (fact.overwriter and _is_harmless(host, package, fact.overwriter)):
            yield fact


def _gone(host: Host, package: Distribution) -> Damaged | None:
    if not (gone := [file for file in package.code if not os.path.lexists(package.site / file)]):
        return None
    is_one_library = len(gone) == 1 and _BINARY.fullmatch(gone[0])
    library = str(package.site / gone[0]) if is_one_library else None
    fact = Damaged(host, Basis.PREDICTED, library, package=package, files=gone, is_gone=True)
    record = package.folder / "RECORD"
    return replace(fact, evidence=[f"{record} lists {x}, which is not there." for x in gone[:3]])


def _overwritten(host: Host, package: Distribution) -> Damaged | None:
    """Only binaries count: NVIDIA's wheels for two CUDAs share their headers without harm."""
    assert host.disk
    binaries = list(filter(_BINARY.fullmatch, package.code))
    for path in filterfalse(package.is_intact, (package.site / file for file in binaries)):
        winner = next(iter(claimants(path, host.disk)), package)
        if winner != package and winner.is_intact(path):
            shared = [file for file in binaries if file in winner.code]
            line = f"Both list {path} in their RECORD, and the file on disk is {winner.name}'s."
            fact = Damaged(host, Basis.PREDICTED, str(path), package=package, files=shared)
            return replace(fact, overwriter=winner, evidence=[line])
    return None


def _is_harmless(host: Host, package: Distribution, overwriter: Distribution) -> bool:
    """Whether nothing misses the overwritten files, as a CPU build's under the GPU build's."""
    if builds.is_cpu_label(package) or builds.is_cpu_label(overwriter):
        return True  # or it is a CPU build's doing, which is a fact of its own
    wanted = {each.name for user in host.packages.values() for each in user.requirements}
    return package.name.startswith("nvidia-") and package.name not in wanted


def cpu_build(host: Host, framework: Framework) -> CpuBuild:
    host.versions[framework.distribution.name] = framework.version  # it may be on no sys.path
    fact = CpuBuild(host, Basis.PREDICTED, module=framework.name, framework=framework)
    fact.library, fact.evidence = framework.core_path, [framework.evidence]
    if gpu := framework.displaced_gpu_build:
        fact.evidence.append(f"{gpu} installed {framework.core} too, and that was overwritten.")
    return fact


def framework_of(host: Host, module: str, file: str | None = None) -> Framework | None:
    """With a `file` of it, the one in that file's own folder of packages."""
    assert host.disk
    disk, site = host.disk, site_of(Path(file).parent) if file else None
    if site:
        disk = replace(disk, sys_path=(str(site), *disk.sys_path), near=())
    found = next((each for each in builds.frameworks(disk) if each.name == module), None)
    return found if found and (not file or found.site == disk.on_disk(site or "/")) else None
