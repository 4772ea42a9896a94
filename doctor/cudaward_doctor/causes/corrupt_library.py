"""A library is cut short, or is not a library."""

import os

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, inspect
from cudaward_doctor.causes._files import better_copy_or
from cudaward_doctor.facts import Death, Observed
from cudaward_doctor.fixes import driver, libraries
from cudaward_doctor.fixes.proposal import Proposal, command, install

_TEXT = "Download or install it again, keeping its symbolic links, and check the free space."
_IN_AN_IMAGE = (
    "An image that was built or committed with a GPU keeps empty files in the driver's place. "
    "Build it without the NVIDIA runtime, or delete those files from it."
)


def _fix(fact: Observed) -> Proposal:
    if fact.name.is_driver and fact.host.shows("container") and fact.host.disk is None:
        return install(_IN_AN_IMAGE).adding(driver.give_gpu(fact.host))
    proposal, folder = better_copy_or(fact, _TEXT), os.path.dirname(fact.library or "")
    if proposal == install(_TEXT) and os.path.isabs(folder):
        return install(_TEXT, command(fact.host, "df", "-h", folder))
    return proposal


cause = Cause(
    "corrupt-library",
    "{lib} is damaged or cut short.",
    _fix,
    Check(inspect, "says what is wrong with the file"),
    overrides=("crash", "crash-on-load"),
)


@cause.rule(Death)
def _bus_error(fact: Death) -> Verdict | None:
    """From a log. A watcher reads the file itself."""
    if fact.signal != "SIGBUS" or not fact.loading or not fact.is_quoted:
        return None
    summary = "A library's file is cut short, which the loader meets as SIGBUS."
    proposal = (
        libraries.replacement(fact.host, fact.library, _TEXT) if fact.library else install(_TEXT)
    )
    return cause.verdict(fact, summary, proposal, Odds.LIKELY)


cause.state("corrupt", "{path} {reason}.")
cause.root(
    "{lib}: invalid ELF header",
    "{lib} is not an ELF file: it is damaged, a Git LFS pointer, or built for another system.",
    otherwise="wrong-architecture",
)
cause.root("""
    {lib}: <file too short|cannot read file data|truncated mach-o error|unknown file type>
    {lib}: <ELF load command|ELF file's phentsize|object file has no|ELF file version>
    {lib}: <unsupported version {n} of Ver|unexpected PLT reloc|malformed mach-o>
    {lib}: <only ET_DYN and ET_EXEC|nonzero padding in e_ident|file not recognized>
    {lib}: cannot open shared object file: Too many levels of symbolic links
    {lib} (<file too short|malformed mach-o|truncated mach-o>
    {lib} (...extends beyond end of file
    dlopen({lib}, ~): segment ~ content extends beyond end of file
    {lib} is <truncated|empty, not checked>
    {lib} is either not designed to run on Windows or it contains an error
    """)
