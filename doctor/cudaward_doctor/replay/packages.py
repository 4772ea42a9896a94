"""Whether the Python packages that took part in a failure are whole, and agree."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cudaward_doctor.facts import Basis, Damaged, Fact, NotFound, Unmet, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.installed.distributions import Distribution
from cudaward_doctor.installed.frameworks import is_of_gpu_stack
from cudaward_doctor.replay.run import Run, modules_in
from cudaward_doctor.sources import observed, packages
from cudaward_doctor.watch.records import Outcome

_NO_MODULE = re.compile(r"(?:ModuleNotFound|Import)Error: No module named '?([\w.]+)'?")
_NAMED_MODULE = re.compile(r"""(?:No module named|from|module) '?([A-Za-z_][\w.]*)'?""")
# How code fails that is run against another version of a package than it was written for.
_OF_AN_INTERFACE = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")


def facts(run: Run, process: Outcome, known: list[Fact]) -> list[Fact]:
    """`known`, less what the packages explain, and then the facts about those."""
    host = run.host(process)
    files = [*process.stacks.python_stack, *run.last_words.splitlines(), process.being_loaded or ""]
    for fact in known:
        files += [getattr(fact, role, None) or "" for role in ("library", "requester", "user")]
    modules = {*modules_in("\n".join(files))}
    modules |= {name.partition(".")[0] for name in _NAMED_MODULE.findall(run.exception)}
    modules = {*modules - {"nvidia"}, *(name.partition(".")[0] for name in run.modules)}
    involved = _owners(host, modules)
    is_in_a_module = "<module>" in run.last_words.partition("-packages/")[2]
    is_importing = run.notes.importing or process.being_loaded or is_in_a_module
    if not (is_importing or run.exception.startswith(_OF_AN_INTERFACE)):
        return known
    found: list[Fact] = [*_damage(run, host, involved), *_unmet(run, host, involved, bool(known))]
    stale = {each.package for each in found if isinstance(each, Unmet) and each.base == "torch"}
    # An extension for another torch also asks for that torch's libraries and its CUDA.
    moot = [x for x in known if isinstance(x, NotFound) and host.package_of(x.requester) in stale]
    return [*(each for each in known if each not in moot), *(found or _absent_module(run, host))]


def emptied(run: Run) -> Iterator[Fact]:
    """An import succeeds even where an uninstall has left only the package's folder."""
    host = run.host(run.root)
    for fact in packages.damage(host, _owners(host, set(run.notes.folders))):
        if any(f"{name}/__init__.py" in fact.files for name in run.notes.folders):
            yield fact


def _owners(host: Host, modules: set[str]) -> list[Distribution]:
    return [each for each in host.packages.values() if any(map(each.has_module, modules))]


def _damage(run: Run, host: Host, involved: list[Distribution]) -> Iterator[Damaged]:
    named = [name.replace(".", "/") for name in _NAMED_MODULE.findall(run.exception)]
    starts = tuple(name + end for name in named for end in "/.")
    innermost = modules_in(run.last_words)[-1:]
    for fact in packages.damage(host, involved):
        is_named = any(file.startswith(starts) for file in fact.files)
        is_named |= bool(fact.overwriter) and any(map(fact.package.has_module, innermost))
        yield replace(fact, weight=Weight.ROOT if is_named else Weight.SUSPECT)


def _unmet(
    run: Run, host: Host, involved: list[Distribution], is_explained: bool
) -> Iterator[Unmet]:
    """A requirement is often unmet without harm, so both packages must have had a part."""
    names = {each.name for each in involved}
    for fact in packages.disagreements(host, involved):
        is_said = re.search(rf"(?i)\b{re.escape(fact.base)}\b", run.last_words)
        is_named = fact.base in names or is_said
        if is_named or (fact.base in ("torch", "numpy", "jaxlib") and not is_explained):
            is_sure = is_named and is_of_gpu_stack(fact.base) and is_of_gpu_stack(fact.package)
            yield replace(fact, weight=Weight.ERROR if is_sure else Weight.SUSPECT)


def _absent_module(run: Run, host: Host) -> Iterator[Fact]:
    if not (missing := _NO_MODULE.match(run.exception)) or host.disk is None:
        return
    module, evidence = missing[1], f"Output: {run.exception[:300]}"
    fields = {"module": module, "python": host.disk.python or "this interpreter"}
    pattern = module.replace(".", "/") + ".*.so"
    if other := next((file for site in host.disk.sites for file in site.glob(pattern)), None):
        yield observed(host, Basis.WATCHED, "other-python", str(other), evidence, **fields)
    elif (run.modules or is_of_gpu_stack(module)) and not ("." in module and host.in_use):
        yield observed(host, Basis.WATCHED, "no-module", None, evidence, **fields)
