"""glibc, a compiler's runtime or the operating system is older than a library needs."""

import os
import re
from dataclasses import replace

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, inspect
from cudaward_doctor.causes._files import better_copy_or, user_of
from cudaward_doctor.facts import Fact, Observed, Shadowed, Unresolved
from cudaward_doctor.fixes import libraries, search_path
from cudaward_doctor.fixes.proposal import Proposal, install
from cudaward_doctor.installed import names

_RUNTIME = re.compile(r"lib(stdc\+\+|gcc_s|gomp)\.so\.\d+")
_OF_A_RUNTIME = re.compile(r"(GLIBC|GLIBCXX|CXXABI|GCC|GOMP|OMP)_")
_VISUAL_CPP = re.compile(r"(?i)(msvc[pr]|vcruntime|vcomp|concrt)\d.*\.dll")


def _older_build(fact: Fact, user: str | None) -> Proposal:
    package = fact.host.package_of(user) or names.parse(user or "").file or "the package"
    if fact.host.shows("macos"):
        return install(f"Update macOS, or install an older release of {package}.")
    return install(
        f"Install an older release or a conda build of {package}, build it here, or use a newer "
        "system or container. Do not replace the system's glibc."
    )


cause = Cause(
    "system-too-old",
    "The package was built for a newer system than this one.",
    lambda fact: _older_build(fact, fact.library),
    Check(inspect, "shows the versions needed and present"),
    overrides=("symbol-missing", "package-mismatch", "library-shadowed", "version-mismatch"),
)


@cause.rule(Unresolved)
def _system_library_lacks_it(fact: Unresolved) -> Verdict | None:
    host, file, path = fact.host, fact.name.file, fact.host.seen(fact.library or "")
    is_of_macos = host.shows("macos") and path.startswith(("/usr/lib/", "/System/"))
    is_known = (
        names.GLIBC.fullmatch(file) or _RUNTIME.fullmatch(file) or _VISUAL_CPP.fullmatch(file)
    )
    if not (is_known or is_of_macos or any(map(_OF_A_RUNTIME.match, fact.versions))):
        return None
    summary = f"{user_of(fact)} is built for a newer {file} than this system has."
    if fact.user and _RUNTIME.fullmatch(user_of(fact)) and names.GLIBC.fullmatch(file):
        return _copied_runtime(fact, fact.user)
    if not _RUNTIME.fullmatch(file):
        proposal = libraries.VISUAL_CPP if host.shows("windows") else _older_build(fact, fact.user)
        return cause.verdict(fact, summary, proposal)
    odds = Odds.LIKELY if fact.is_quoted else Odds.CERTAIN
    if fact.is_quoted and re.match(r"/(?!lib|usr/lib)(?!.*(conda|mamba|forge|/envs/))", path):
        odds = Odds.POSSIBLE  # some program's own copy, which hides the system's
    return cause.verdict(fact, summary, _newer_runtime(fact, path), odds)


@cause.rule(Shadowed)
def _systems_copy_wins(fact: Shadowed) -> Verdict | None:
    if fact.route != "default" or not _RUNTIME.fullmatch(fact.name.file):
        return None
    summary = f"The system's {fact.name.file} is too old for {os.path.basename(fact.user)}."
    return cause.verdict(
        fact, summary, search_path.preload(fact.host, fact.better, "Use the newer copy.")
    )


def _copied_runtime(fact: Unresolved, copy: str) -> Verdict:
    """The system has its own, so the copy is the file to change."""
    host = fact.host
    summary = f"{host.seen(copy)} was copied from a newer system, and needs a newer glibc."
    text = f"Take its folder off {host.variable}, or replace it with one built for this system."
    proposal = search_path.drop_preload(host, copy) or search_path.drop_folder(host, copy)
    return cause.verdict(
        fact, summary, proposal or Proposal("variables", text), library=host.seen(copy)
    )


def _newer_runtime(fact: Unresolved, path: str) -> Proposal:
    host, older = fact.host, _older_build(fact, fact.user)
    if fact.newer:
        return replace(
            search_path.preload(host, fact.newer, "Use the newer copy."), otherwise=older
        )
    package = "libstdcxx-ng" if "stdc" in fact.name.file else "libgcc-ng"
    if not host.shows("conda"):
        text = f"Put a newer {fact.name.file} first on {host.variable}, as from conda's {package}"
        return older.after(f"{text} or a newer gcc. Or else:")
    commands = [f"{libraries.CONDA} {package}"]
    if path.startswith(("/lib", "/usr/lib")):  # the system's won, so conda's must come first
        commands.append(libraries.CONDA_FIRST)
    return install(f"Install a newer {package} in the conda environment.", *commands)


def _older_copy(fact: Observed) -> Proposal:
    older = _older_build(fact, fact.library)
    return replace(better_copy_or(fact, ""), otherwise=older) if fact.better else older


cause.state("newer-system", "{path} {reason}.", _older_copy)
cause.root(
    """
    which was built for Mac OS X {n}
    built for macOS {n} which is newer than running OS
    load command 0x...is unknown
    ELF file ABI version invalid
    FATAL: kernel too old
    """,
    keywords=r"glibc|cxxabi not\sfound|requir|too\sold",
)
cause.root(
    "Error loading shared library ld-linux",
    "The package is built for glibc, and this system has musl, as Alpine does.",
    install("Use a system or an image with glibc, such as Debian's. CUDA has no build for musl."),
)
