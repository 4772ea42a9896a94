"""An installed package's files are missing, or were overwritten by another's."""

import re
from dataclasses import replace

from cudaward_doctor.cause import SURVEY, Cause, Check, Odds, Verdict
from cudaward_doctor.causes._files import has_near_miss, provider_of
from cudaward_doctor.facts import Damaged, Fact, NotFound, Observed, Unresolved
from cudaward_doctor.fixes import libraries
from cudaward_doctor.fixes.proposal import Proposal, advise, install
from cudaward_doctor.host import Host
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.distributions import Distribution, claimants
from cudaward_doctor.installed.frameworks import is_of_gpu_stack, package_of_module
from cudaward_doctor.installed.owners import Package, owner_of
from cudaward_doctor.installed.places import glob

# The usual names of compiled modules.
_COMPILED = re.compile(
    r"(.*\.)?(_C|_?ext|\w+_(C|ext)|_swig\w+|(?i:\w+_cuda(_\w+)?|(cuda|gpu)_\w+)"
    r"|MultiScaleDeformableAttention|diff_gaussian_\w+)"
)


def _again(host: Host, package: str | None) -> Proposal:
    if package is None:
        return install("Reinstall the package with pip's --force-reinstall.")
    proposal = libraries.reinstall(host, Package(package, _version(host, package), "pip"))
    return proposal.adding("A plain install would say that it is already there.")


def _version(host: Host, package: str) -> str:
    return host.packages[package].version if package in host.packages else host.version_of(package)


cause = Cause(
    "broken-install",
    "The package is listed as installed, but its files are gone or are another's.",
    lambda fact: _again(fact.host, fact.host.package_of(fact.library) or fact.fields.get("word")),
    Check(SURVEY, "lists files that are missing, or that two packages claim"),
    Check("python -m pip list", "lists two builds of one package, or warns of an invalid one"),
    overrides=(
        "library-missing",
        "version-mismatch",
        "symbol-missing",
        "package-mismatch",
        "library-shadowed",
    ),
)


@cause.rule(Damaged)
def _damaged(fact: Damaged) -> Verdict:
    odds = Odds.CERTAIN if fact.is_sure else Odds.USUAL
    if fact.overwriter:
        return _overwritten(fact, fact.package, fact.overwriter, fact.files, odds)
    state = "gone" if fact.is_gone else "changed"
    summary = f"{fact.package} is installed, but {_some(fact.files)} {state}."
    return cause.verdict(
        fact, summary, _again(fact.host, fact.package.name), odds, subject=fact.package.name
    )


@cause.rule(NotFound)
def _deleted(fact: NotFound) -> Verdict | None:
    if (
        not fact.search
        or has_near_miss(fact)
        or (fact.name.is_driver and fact.host.shows("no-gpu"))
    ):
        return None
    disk, file = fact.search.around, fact.name.file
    in_wheels = [folder for site in disk.sites for folder in glob(site, "nvidia/*/lib")]
    own = [
        f for f in fact.search.searched if any(map(f.is_relative_to, [*disk.prefixes, *disk.sites]))
    ]
    links = [each.copy.path for each in fact.copies if each.copy.fault == "dangling"]
    owners = (owner_of(path, disk) for path in [*links, *(f / file for f in own + in_wheels)])
    owner = next(filter(None, owners), None)
    if owner is None and fact.name.is_private and fact.requester:
        owner = owner_of(fact.requester, disk)
    if owner is None:
        return None
    summary = f"{file} is part of {owner}, but the file is gone."
    proposal = libraries.reinstall(fact.host, owner)
    return cause.verdict(fact, summary, proposal, subject=owner.name)


@cause.rule(NotFound)
def _in_a_log(fact: NotFound) -> Verdict | None:
    """A package opens its own file by its full path. Windows says the same for a file's needs."""
    package = fact.host.package_of(fact.library)
    if not fact.search and "/torch_extensions/" in str(fact.library):
        summary = f"torch did not finish building {fact.name.file}, and has kept the attempt."
        text = (
            "Delete its folder under torch_extensions, and run again in one process: the build's "
            "own error then comes first. It needs ninja, a C++ compiler and torch's CUDA toolkit."
        )
        return cause.verdict(fact, summary, advise(text), Odds.LIKELY)
    if fact.search or package in (None, "nvidia") or fact.name.format == "pe":
        return None
    summary = f"{fact.name.file} should be part of {package}, and is not there."
    return cause.verdict(fact, summary, _again(fact.host, package), Odds.LIKELY)


@cause.rule(Unresolved)
def _written_over(fact: Unresolved) -> Verdict | None:
    disk, provider = fact.host.disk, provider_of(fact)
    if disk and not fact.is_quoted:
        for path in (disk.on_disk(each) for each in (fact.library, fact.user) if each):
            winner, *others = [*claimants(path, disk), None]
            if winner and (loser := others[0]) and not loser.is_intact(path, by_hash=True):
                verdict = _overwritten(fact, loser, winner, [path.name], Odds.CERTAIN)
                return replace(verdict, library=fact.host.seen(path))
        return None
    # Each of these has one name, and one folder, in the wheels for every CUDA.
    component = catalog.component_of(names.parse(provider or ""))
    if component is None or component.title not in ("NCCL", "cuDNN"):
        return None
    wheel = component.wheel.format("-cu*")
    summary = f"Two {wheel} wheels are installed, and the older has overwritten {component.title}."
    text = (
        f"Keep only the {wheel} that the framework requires, and reinstall it with "
        "--force-reinstall."
    )
    return cause.verdict(fact, summary, install(text), Odds.POSSIBLE, library=provider)


def _overwritten(
    fact: Fact, loser: Distribution, winner: Distribution, files: list[str], odds: Odds
) -> Verdict:
    """Uninstalling either deletes the files of both, so the one to keep is installed again."""
    host = fact.host
    required = {each.name for user in host.packages.values() for each in user.requirements}
    tag = f"{libraries.cuda_major(host)}x"
    pair = sorted((loser, winner), key=lambda x: (x.name not in required, not x.name.endswith(tag)))
    if not required & {loser.name, winner.name} and not loser.name.startswith(("cupy", "nvidia")):
        pair = [winner, loser]
    keep, drop = pair
    summary = f"{winner} has overwritten {loser}: {_some(files)} in both."
    proposal = replace(_again(host, keep.name), text=f"Keep {keep.name}, and reinstall it.")
    return cause.verdict(
        fact, summary, replace(proposal, uninstall=(drop.name,)), odds, subject=loser.name
    )


def _some(files: list[str]) -> str:
    return f"{files[0]} and {len(files) - 1:,} more files are" if files[1:] else f"{files[0]} is"


def _only_one(builds: str) -> Proposal:
    return install(
        f"Builds of it share their files, so removing one breaks the other. Uninstall {builds}, "
        "then install only the one that you need."
    )


def _module_of(fact: Observed) -> str:
    return package_of_module(fact.fields["word"].partition(".")[0])


def _is_compiled(fact: Observed) -> bool:
    """torch's own has a sign of its own."""
    module = fact.fields.get("word")
    return module is None or (bool(_COMPILED.fullmatch(module)) and _module_of(fact) != "torch")


def _lacks_its_own(fact: Observed) -> bool:
    """The package's own code does not find a part of it."""
    module, in_use = _module_of(fact), fact.host.in_use
    return is_of_gpu_stack(module) and in_use[-1:] == [module] and "." in fact.fields["word"]


cause.warning(
    "Multiple CuPy packages\nmultiple CuPy packages are installed",
    "Several CuPy packages are installed over one another.",
    _only_one("every cupy package"),
)
cause.error(
    "module 'onnxruntime' has no attribute <InferenceSession|SessionOptions|get_|set_|__version__>",
    "ONNX Runtime's files are gone, as after one of two builds is uninstalled.",
    _only_one("onnxruntime and onnxruntime-gpu"),
)
cause.error(
    """
    module <cv2|cv2.gapi.wip.draw> has no attribute <gapi_wip_|_registerMatType|Text|imread>
    cannot import name _registerMatType from cv2
    """,
    "Two OpenCV packages are installed over one another.",
    _only_one("every opencv package"),
)
cause.warning(
    """
    Failed to load PyTorch C extensions
    module 'torch' has no attribute <version$|__version__|Tensor$|_utils$>
    No module named 'torch._C'$
    function '_has_torch_function' already has a docstring
    """,
    "The torch that was imported lacks its own files.",
    lambda fact: _again(fact.host, "torch").adding(
        "A folder named torch beside the script does this too."
    ),
)
cause.warning(
    """
    No module named {word}
    cannot import name {word} from
    NameError: name {word} is not defined
    Failed to load custom C++ ops. Running on CPU mode
    """,
    "The package was installed without its compiled extension, or is run from its source folder.",
    install(
        "Build and install the extension, with pip's --no-build-isolation, where torch has CUDA "
        "and CUDA_HOME is set. Or take its ready-made wheel for this torch. Then run from another "
        "folder than its source."
    ),
    otherwise="cpu-only-build",
    only_if=_is_compiled,
)
cause.warning(
    """
    <Cannot find the|Cannot find> <files.|~ library.|~ library in the candidate path>~candidates
    import <tensorflow|numpy> from its source directory
    Shared library with base name ~ not found
    """,
    "The package is imported from a folder that lacks its compiled library, such as its source.",
    install(
        "Run from another folder than its source, with that off PYTHONPATH, and install its wheel "
        "with --force-reinstall. Or build the library first."
    ),
    otherwise="library-shadowed",
    only_if=lambda fact: not fact.host.shows("windows"),  # it says this for any DLL that fails
)
cause.symptom(
    "CuPy is not correctly installed\nFailed to import CuPy",
    "CuPy cannot import its compiled part, and the log does not say why.",
    install("Install only the cupy package for your CUDA, and run outside its source folder."),
    otherwise="version-mismatch",
)
cause.warning(
    "cannot import name ~ from {word} (unknown location)\n"
    "Error: module {word} has no attribute '__version__'",
    lambda fact: f"{_module_of(fact)} is an empty folder, as an uninstall leaves.",
    lambda fact: _again(fact.host, _module_of(fact)),
    only_if=lambda fact: is_of_gpu_stack(_module_of(fact)),
)
cause.symptom(
    "No module named {word}\ncannot import name ~ from {word}",
    lambda fact: f"{_module_of(fact)} lacks a part of its own, as after an interrupted upgrade.",
    lambda fact: _again(fact.host, _module_of(fact)),
    is_guess=True,
    only_if=_lacks_its_own,
)
cause.symptom(
    keywords=r"ImportError:|No\smodule\snamed",
    summary=lambda fact: f"{fact.host.in_use[-1]} cannot import something that it needs.",
    fix=lambda fact: _again(fact.host, fact.host.in_use[-1]).adding(
        "If another package is named, install that in the version that `pip check` asks for."
    ),
    otherwise="package-mismatch",
    only_if=lambda fact: any(map(is_of_gpu_stack, fact.host.in_use[-1:])),
)
