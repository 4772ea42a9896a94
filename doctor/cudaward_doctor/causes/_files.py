"""What the causes that concern one file share."""

from __future__ import annotations

import re
from dataclasses import replace

from cudaward_doctor.cause import framework_of
from cudaward_doctor.facts import Fact, NotFound, Observed, Unresolved
from cudaward_doctor.fixes import builds, libraries, packages, search_path
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.search import Miss, PassedOver

# A symbol's start, and the library that should define it.
_PROVIDERS = (
    (r"cu[A-Z]", "libcuda.so.1"),
    (r"nvml[A-Z]", "libnvidia-ml.so.1"),
    (r"nvJitLink", "libnvJitLink"),
    (r"nccl[A-Z]", "libnccl.so.2"),
    (r"cublasLt", "libcublasLt"),
    (r"cublas[A-Z]", "libcublas"),
    (r"cudnn[A-Z]|ZN\d+cudnn", "libcudnn"),
    (r"cusparse[A-Z]", "libcusparse"),
    (r"cupti[A-Z]", "libcupti"),
    (r"cufft[A-Z]", "libcufft"),
    (r"cusolver[A-Z]", "libcusolver"),
    (r"nvrtc[A-Z]", "libnvrtc"),
    (r"cuda[A-Z]", "libcudart"),
)


def provider_of(fact: Unresolved) -> str | None:
    """The library that lacks the symbols, by its path or else by what their names say."""
    symbol = "".join(fact.symbols[:1]).lstrip("_")
    by_name = (library for start, library in _PROVIDERS if re.match(start, symbol))
    return fact.host.seen(fact.library) if fact.library else next(by_name, None)


def is_unlinked(fact: Unresolved) -> bool:
    """Every release of cudart has this symbol, so none was loaded."""
    return not fact.library and "cudaRegisterFatBinary" in [x.lstrip("_") for x in fact.symbols]


def user_of(fact: Unresolved) -> str:
    return names.parse(fact.user).file if fact.user else "A library"


def missed(fact: NotFound, miss: Miss) -> PassedOver | None:
    """The nearest copy, if this is why it did not serve."""
    return fact.nearest if fact.nearest and fact.nearest.miss is miss else None


def has_near_miss(fact: NotFound) -> bool:
    return fact.nearest is not None and fact.nearest.miss < Miss.VERSION


def asker_of(fact: NotFound) -> str | None:
    """In a log, an extension of torch counts before torch, which loads it."""
    named = fact.host.package_of(fact.requester)
    return named if named or fact.search else extension_of(fact) or framework_of(fact)


def extension_of(fact: Fact) -> str | None:
    """The package that was built against torch, if it was at work when this happened."""
    outside = [each for each in fact.host.in_use if each != "torch"]
    candidates = [fact.host.package_of(fact.library), *outside[-1:]]
    return next(filter(packages.extends_torch, candidates), None)


def installation(fact: NotFound) -> Proposal | None:
    """Of the library, or of all that its framework needs."""
    host, name, asker = fact.host, fact.name, asker_of(fact)
    if name.stem.startswith("omp140.x86"):
        text = "Only torch 2.4.0 needs it, and Microsoft's redistributable lacks it. Upgrade torch."
        return builds.torch_build(host, builds.torch_tag(host), text)
    if not fact.search and (proposal := builds.libraries_of(host, asker, name)):
        return proposal
    proposal = libraries.provide(
        host, fact.library or "", fact.search.searched if fact.search else ()
    )
    if not (proposal and proposal.install and (component := catalog.component_of(name))):
        return proposal
    wheel = re.split("[=<]", proposal.install[0])[0]
    for user in host.packages.values():
        for wanted in (each for each in user.requirements if each.name == wheel):
            if user.name == asker and wanted.specifier:
                return replace(proposal, install=(f"{wheel}{wanted.specifier}",))
            if asker and wheel in host.packages and component.pin:
                text = f"Upgrade {asker}: its {component.title} would replace {user.name}'s."
                return pip(text, "--upgrade", asker)
    return proposal


def better_copy_or(fact: Observed, text: str) -> Proposal:
    """For a bad file: a sound copy that it hides, or else its replacement."""
    if fact.library is None:
        return install(text)
    replacement = libraries.replacement(fact.host, fact.library, text)
    if fact.better is None:
        return replacement

    proposal = search_path.prefer(
        fact.host, fact.library, fact.better, fact.route, fact.can_drop_folder
    )
    return replace(proposal, otherwise=replacement)
