"""nvcc, or a framework that compiles as it runs, has no host compiler that it can use."""

from cudaward_doctor.cause import SURVEY, Cause, Check, Odds, Verdict, shows
from cudaward_doctor.facts import CompilerRefused, Fact
from cudaward_doctor.fixes import libraries
from cudaward_doctor.fixes.proposal import Proposal, command, install, setting
from cudaward_doctor.host import Host
from cudaward_doctor.installed import compilers
from cudaward_doctor.installed.names import Version, dotted
from cudaward_doctor.prose import CANNOT, FIND, MISSING_WORD, A


def _older(
    host: Host, release: Version, gcc: str | None = None, is_apple: bool = False
) -> Proposal:
    """`release` is nvcc's. `gcc` is the newest that it says it takes."""
    if is_apple or host.shows("macos"):
        if not (xcode := compilers.newest_xcode(release)):
            return install("Install the Xcode that this CUDA lists, and pick it with xcode-select.")
        application = f"/Applications/Xcode_{xcode}.app"
        text = f"Install Xcode {xcode} as {application}, and pick it with xcode-select."
        return install(text, command(host, "sudo", "xcode-select", "--switch", application))
    if host.shows("windows"):
        return install(
            "Install a newer CUDA toolkit, or the older MSVC toolset that this one lists. nvcc's "
            "-allow-unsupported-compiler, in NVCC_APPEND_FLAGS, often serves meanwhile. Run from "
            "the x64 Native Tools Command Prompt, since nvcc takes no 32-bit cl.exe."
        )
    if not (gcc := gcc or compilers.newest_gcc(release)):
        return install(
            "Install an older g++ and name it with nvcc's -ccbin, or use a newer toolkit."
        )
    text = (
        f"Install g++ {gcc} or older and name it to nvcc with `-ccbin g++-{gcc}` (in CC and CXX "
        "for a build, or else NVCC_PREPEND_FLAGS or PYCUDA_DEFAULT_NVCC_FLAGS). Or use a newer "
        "toolkit."
    )
    if host.shows("conda"):
        return install(text, f"{libraries.CONDA} gxx={gcc}")
    if host.disk and host.shows("debian") and (package := compilers.offered_gcc(gcc, host.disk)):
        return install(text, f"sudo apt-get install {package}")
    return install(f"{text} If the system's packages have none, conda-forge may: gxx={gcc}.")


def _any(fact: Fact) -> Proposal:
    host = fact.host
    if host.shows("windows"):
        return install(
            "Put cl.exe on PATH: run from the x64 Native Tools Command Prompt, or add its folder, "
            r"VC\Tools\MSVC\VERSION\bin\Hostx64\x64. It comes with the C++ workload of Visual "
            "Studio's Build Tools."
        )
    if host.shows("macos"):
        return install("Install Xcode's command line tools.", "xcode-select --install")
    line = "sudo dnf install gcc-c++" if host.shows("fedora") else "sudo apt-get install g++"
    return install("Install gcc and g++ in one version, or name a compiler in CC.", line)


cause = Cause(
    "compiler-unsupported",
    "nvcc cannot use this host compiler.",
    lambda fact: _older(fact.host, next(iter(fact.host.toolkits), ()), fact.fields.get("n")),
    Check(SURVEY, "shows nvcc's version and its host compiler"),
    Check("nvcc --version", "shows a release older than the compiler"),
)


@cause.rule(CompilerRefused)
def _asked_to_compile(fact: CompilerRefused) -> Verdict:
    compiler, odds = fact.compiler, Odds.CERTAIN
    nvcc = f"nvcc {dotted(compiler.release)}".strip()
    summary = f"{nvcc} refuses its host compiler, {compiler.host_banner}."
    if compiler.host_banner is None:
        summary = f"{nvcc} needs a host compiler, and {compiler.host} does not run."
    elif compiler.trips_on_headers:
        summary, odds = f"The system's headers are too new for {nvcc}.", Odds.USUAL
    if fact.accepted is None:
        if compiler.host_banner is None:
            return cause.verdict(fact, summary, _any(fact))
        older = _older(fact.host, compiler.release, is_apple=compiler.is_apple)
        return cause.verdict(fact, summary, older, odds)
    other, change = fact.accepted
    text = f"Have nvcc use {other}, which it accepts."
    if "PYCUDA_DEFAULT_NVCC_FLAGS" in change:
        text += " The variable is PyCUDA's: give other builds the same option."
    evidence = ["With the fix below, that kernel compiles."]
    return cause.verdict(
        fact, summary, setting(fact.host, text, change), odds, evidence, verified=True
    )


cause.root(
    "unsupported GNU version! gcc <versions |>later than {n}",
    "nvcc refuses this gcc: the toolkit supports gcc up to {n}.",
)
cause.root(
    """
    Cannot find compiler 'cl.exe' in PATH
    Compiler: cl is not found
    Microsoft Visual C++ {n} <or greater |>is required
    Error checking compiler version for cl: [WinError 2]
    command '<gcc|g++|x86_64-linux-gnu-gcc|cl.exe>' failed: No such file or directory
    Failed to find C compiler. Please specify via CC
    <error trying to exec|cannot execute> 'cc1plus'
    <gcc|g++|clang>: No such file or directory~nvcc fatal
    No working C++ compiler found in
    Command '['where', 'cl']' returned non-zero
    Command '['<which', '|>c++~]' returned non-zero
    No CMAKE_<C|CXX>_COMPILER could be found
    Error loading CUDA module: CUDA_ERROR_FILE_NOT_FOUND
    'cudafe++' died with status 0xC0000005
    Could not set up the environment for Microsoft Visual Studio
    """,
    "There is no host compiler, which compiling for the GPU needs.",
    _any,
    keywords=rf"""
    \b(msvc|cl\.exe|'cl'|g\+\+|gcc|c\+\+\scompiler|visual\sstudio) {MISSING_WORD}
    nvcc\sfatal cl\.exe|ccbin|host\scompiler
    """,
)
cause.error(
    """
    unsupported <GNU|clang|Microsoft Visual Studio|ICC> version!
    of the host compiler (...) is not supported
    clang: error: unsupported option '-dumpspecs'
    Host compiler targets unsupported OS
    The CUDA compiler ...is not able to compile a simple test program
    nvcc fatal: Microsoft Visual Studio configuration file
    nvcc cannot find a supported <version of Microsoft Visual Studio|cl version>
    is <greater than the maximum|less than the minimum> required version by CUDA
    error STL1002: Unexpected compiler version
    error: parameter packs not expanded with
    error: identifier "<_Float32|_Float128|__builtin_dynamic_object_size>" is undefined
    error: identifier "__builtin_ia32_
    unsupported gcc version
    """,
    prose=rf"""
    (no supported|unsupported|incompatible|supported as a) (gcc/g\+\+)? host compiler
    {CANNOT} ({FIND}|preprocess|determine) {A} host compiler
    include/(c\+\+/|[\w-]{{0,20}}/?bits/|\w{{1,20}}intrin) [\w./+-]{{0,60}} \(\d+\): error
    (gcc|g\+\+|clang) .{{0,40}}? (not supported by|incompatible with|too new for) (cuda|nvcc)
    """,
)
cause.error(
    """
    loop initial declarations are only allowed in C99 mode
    with a too old version of GCC
    unrecognized command line option '-std=c++<14|17|20>
    stdatomic.h: No such file or directory
    Your compiler (~) may be ABI-incompatible with PyTorch~Please use a compiler
    """,
    "The host compiler is too old for the code that the framework compiles.",
    install("Install gcc and g++ 9 or later, such as conda's gxx, and name them in CC and CXX."),
    only_if=shows("relevant"),
)
cause.error(
    "exception specification is incompatible with that of previous function <cospi|sinpi|rsqrt>",
    "The system's glibc declares mathematical functions that this toolkit's headers declare too.",
    install("Install a newer CUDA toolkit, or build in a container with an older glibc."),
)
