"""A file is built for another processor, word size or system."""

from cudaward_doctor.cause import Cause, Check, inspect, shows
from cudaward_doctor.causes._files import better_copy_or
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes.proposal import Proposal, install, pip

_TEXT = "Install the build for this system and this Python's processor."


def _fix(fact: Observed) -> Proposal:
    if fact.host.disk:
        return better_copy_or(fact, _TEXT)
    if fact.host.shows("windows"):
        return install(
            "Use a 64-bit Python with 64-bit packages and DLLs, and reinstall the package."
        )
    rosetta = " On Apple silicon, Python and its packages must all be arm64, or all x86_64."
    text = _TEXT + rosetta * fact.host.shows("macos")
    if package := fact.host.package_of(fact.library):
        return pip(text, "--force-reinstall", "--no-deps", "--no-cache-dir", package)
    return install(text)


cause = Cause(
    "wrong-architecture",
    "{lib} is built for another processor or word size than this process.",
    _fix,
    Check(inspect, "shows the file's architecture"),
    Check('python -c "import platform; print(platform.architecture())"', "is not the DLL's"),
)
cause.state("architecture", "{path} {reason}.")
cause.root("""
    {lib}: wrong ELF class
    skipping incompatible {lib} when searching for ...cannot find -l
    {lib}: ELF file <data encoding not|OS ABI invalid>
    {lib}: <mach-o, but wrong architecture|no matching architecture in universal wrapper>
    {lib} (<mach-o file|fat file>, but <is an incompatible|missing compatible> architecture
    {lib} (mach-o file (...), but incompatible platform
    Error loading shared library {lib}: Exec format error
    193]...Error loading {lib} or one of its dependencies
    Can't load <IA 32-bit|AMD 64-bit|this> .<dll|so> ~on a
    """)
cause.error(
    """
    is not a valid Win32 application
    [<WinError|Error> 193]
    .dll~error <code|code:|code is|> 193
    0xc000007b
    attempt was made to load a program with an incorrect format
    """,
    "A DLL is not built for this process: 32-bit and 64-bit are mixed, or it is no DLL.",
    otherwise="corrupt-library",
)
cause.root(
    """
    {lib} (<not a mach-o file|slice is not valid mach-o file>
    {lib}: unknown file type, first eight bytes: 0x7F 0x45 0x4C 0x46
    """,
    "{lib} is no macOS library. Most often it was built for Linux.",
    install("Install a release that has a macOS build, build it here, or do without the package."),
    otherwise="corrupt-library",
)
cause.error(
    "<exec ~|binary file>: exec format error\nbad CPU type in executable",
    "The program, or its container image, is built for another processor.",
    install("Use the image or build for this machine's architecture."),
    only_if=shows("relevant"),
)
