"""Two libraries each work alone, and not together."""

import os

from cudaward_doctor.cause import RUN, Cause, Check, Odds, Verdict
from cudaward_doctor.facts import Basis, Clash, Module, Observed, Shadowed
from cudaward_doctor.fixes import search_path
from cudaward_doctor.fixes.proposal import Proposal, advise, install, setting

_REORDER = Proposal(
    "import-order", "Import the two packages in the other order, or use them in separate processes."
)
cause = Cause(
    "library-conflict",
    "Two libraries that each work alone clash in one process.",
    _REORDER,
    Check(RUN, "names both, and the order that works"),
    Check("python -X importtime your_script.py", "shows another native package imported first"),
    overrides=("library-shadowed",),
)


@cause.rule(Clash)
def _overrides_symbols(fact: Clash) -> Verdict:
    first, second = fact.name.file, os.path.basename(fact.victim)
    count = f"{len(fact.symbols):,} symbol{'s' * (len(fact.symbols) > 1)}"
    summary = f"{first} and {second} clash: the first overrides {count} of the second."
    if not fact.symbols:
        summary = (
            f"{second} fails after {fact.earlier or first or 'another library'}, and not alone."
        )
    proposal = search_path.drop_preload(fact.host, fact.library or "")
    if fact.basis is Basis.PROBED:
        proposal = install("Take both from one CUDA release.")
    elif fact.in_either_order and fact.later:
        proposal = advise(f"Use {fact.later.name} in a process of its own, or in another version.")
    proposal = proposal or _import_first(
        fact.later, second, fact.earlier or f"whatever loads {first}"
    )
    return cause.verdict(fact, summary, proposal, Odds.CERTAIN if fact.is_sure else Odds.USUAL)


@cause.rule(Shadowed)
def _one_of_each_name(fact: Shadowed) -> Verdict | None:
    if fact.route != "earlier-load":
        return None
    user = os.path.basename(fact.user)
    earlier = fact.earlier.name if fact.earlier else "an earlier import"
    summary = (
        f"{user} works with its own {fact.name.file}, but {earlier} has loaded another, and a "
        "process holds only one library of a name."
    )
    proposal = _import_first(fact.later, user, earlier)
    if fact.earlier is None:
        proposal = search_path.prefer(fact.host, fact.library or "", fact.better, fact.route, False)
    odds = Odds.CERTAIN if fact.is_sure else Odds.LIKELY
    return cause.verdict(fact, summary, proposal, odds)


def _import_first(later: Module | None, victim: str, earlier: str) -> Proposal:
    first = f"Import {later.name}" if later else f"Load {victim}"
    text = f"{first} before {earlier}, or use them in separate processes."
    return Proposal("import-order", text, import_first=later)


def _one_openmp(fact: Observed) -> Proposal:
    text = (
        "Install the packages that bring them, often NumPy with MKL and PyTorch, from one source: "
        "all from pip, or all from one conda channel. Until then this lets the program go on, "
        "though its results may be wrong."
    )
    return setting(fact.host, text, {"KMP_DUPLICATE_LIB_OK": "TRUE"})


cause.root(
    "Initializing {lib}, but found ... already initialized\nOMP: Error #15",
    "Two OpenMP runtimes are in one process.",
    _one_openmp,
)
cause.root(
    "incompatible with {lib} library. Try to import numpy first",
    "MKL would use Intel's OpenMP runtime, and {lib} is loaded already.",
    lambda fact: setting(fact.host, "Have MKL use that one.", {"MKL_THREADING_LAYER": "GNU"}),
)
cause.warning(
    "Found Intel OpenMP ('libiomp') and LLVM OpenMP ('libomp') loaded at",
    "Two OpenMP runtimes are in one process, which can crash it or make it hang.",
    lambda fact: setting(fact.host, "Have MKL use GNU's runtime.", {"MKL_THREADING_LAYER": "GNU"}),
)
cause.root(
    """
    CommandLine Error: Option ... registered more than once
    inconsistency in registered CommandLine options
    File already exists in database:
    This program <requires|was compiled against> version {n} of the Protocol Buffer runtime
    generic_type: type ... is already registered
    was defined more than once (in files
    is being linked both statically and dynamically
    Only a single TORCH_LIBRARY can be used to register
    """,
    "Two libraries in one process each bring their own copy of the same component.",
)
cause.root(
    "<WinError 127|WinError 182>]...Error loading {lib} or one of its dependencies",
    "{lib} needs a function that a DLL of the same name, loaded earlier, lacks. Windows keeps one "
    "DLL of each name, and another package's came first.",
    Proposal(
        "import-order",
        "Import this package before the others, give both the same cuDNN and CUDA, or use them in "
        "separate processes. If it fails alone, install it again in a new environment.",
    ),
    otherwise="library-shadowed package-mismatch symbol-missing",
)
cause.error(
    "nvidia-container-cli: mount error: file creation failed: ...: file exists",
    "The image holds driver files of its own, where the host's must be mounted.",
    "Build the image with no NVIDIA driver package in it. On a Jetson, use an l4t image.",
    otherwise="driver-mismatch",
)
cause.when(
    Odds.UNLIKELY,
    test=lambda fact: fact.host.package_of(fact.library) in ("torchvision", "torchaudio"),
)
