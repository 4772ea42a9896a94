"""What the loader's error message says of a file."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace

from cudaward_doctor import hardware, installed
from cudaward_doctor.installed import variables
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.load_failures.statuses import ON_THE_CPU
from cudaward_doctor.releases import WHEELS, install_fix
from cudaward_proto.report import Finding, Fix

_REINSTALL_DRIVER = (
    "Reinstall the NVIDIA driver, or take the folder of this copy off LD_LIBRARY_PATH."
)
# The loader's words, the cause, and what they mean of the file. dyld's come first, and of those
# absence last: it lists every path that it tried.
_LOADER_ERRORS = (
    (
        r"(wrong|no matching|compatible) architecture",
        "wrong-architecture",
        "is built for another architecture",
    ),
    ("unknown file type|truncated mach-o|not a mach-o", "corrupt-library", "is damaged"),
    ("[Ss]ymbol not found", "symbol-missing", "lacks a symbol that is needed"),
    ("code signature", "code-signature", "has a signature that this Python may not load"),
    (r"(?<!suitable )image not found|\(no such file", "library-missing", "was not found"),
    ("Permission denied", "permission-denied", "may not be read by this user"),
    ("cannot open shared object file", "library-missing", "was not found"),
    ("wrong ELF class", "wrong-architecture", "is built for another architecture"),
    ("invalid ELF|file too short|ELF file|cannot read file", "corrupt-library", "is damaged"),
    (r"version `(GLIBC|CXXABI|GCC)", "system-too-old", "is older than a CUDA library needs"),
    ("undefined symbol|version `", "symbol-missing", "lacks a symbol that is needed"),
    ("static TLS|executable stack|failed to map", "loader-refused", "was refused by the loader"),
)
_LOADER_FIXES = {
    "permission-denied": "Make the file and its folders readable.",
    "code-signature": "Use a Python without library validation, such as python.org's or conda's.",
    "system-too-old": "Use an older CUDA toolkit, or a newer system.",
    "loader-refused": "Check for a noexec mount, a low `ulimit -v` and LD_PRELOAD.",
}


def from_loader(path: str, message: str, toolkit: int | None) -> Finding:
    """For a load in this process. `toolkit` is the major version of the one that `path` is in,
    and None for the driver."""
    here = Surroundings(os.environ, sys.executable, tuple(sys.path))
    finding = explain_refusal(path, message, toolkit, here)
    is_absent = classify(message)[0] == "library-missing" and _culprit(path, message) == path
    if toolkit is not None or not is_absent:
        return finding
    if not hardware.nvidia_gpus():  # then a stray libcuda would have nothing to drive
        summary = f"There is no NVIDIA GPU here, and the loader finds no {path}."
        return Finding("driver-missing", path, summary, finding.evidence, Fix(ON_THE_CPU))
    return replace(finding, fix=replace(finding.fix, text=f"{finding.fix.text} {ON_THE_CPU}"))


def classify(message: str) -> tuple[str, str]:
    """The cause that the loader's words stand for, and what they say of the file."""
    rows = (row[1:] for row in _LOADER_ERRORS if re.search(row[0], message))
    return next(rows, ("loader-refused", "was refused by the loader"))


def executable_stack(path: str, *evidence: str) -> Finding:
    summary = f"{path} asks for an executable stack, which this system does not grant at dlopen."
    fix = Fix(
        "Upgrade its package, or clear the flag, which is nearly always set by mistake.",
        commands=[shlex.join(["patchelf", "--clear-execstack", path])],
    )
    return Finding("loader-refused", path, summary, list(evidence), fix)


def no_static_tls(path: str, environment: Mapping[str, str], *evidence: str) -> Finding:
    summary = f"{path} needs more static TLS than ld.so keeps for libraries opened late."
    change = variables.with_entry(environment, "LD_PRELOAD", path)
    fix = Fix("Have it loaded as the program starts.", env=change)
    return Finding("loader-refused", path, summary, list(evidence), fix)


def explain_refusal(
    path: str, message: str, toolkit: int | None, surroundings: Surroundings
) -> Finding:
    """`message` is the loader's, from an attempt to load `path` in these surroundings."""
    cause, meaning = classify(message)
    culprit = _culprit(path, message)
    if cause == "library-missing":
        # ld.so says the same of a file for another processor, which the search then finds.
        finding = installed.explain_missing(
            culprit,
            requester=None if culprit == path else path,
            searched=[*map(str, surroundings.folders_in("LD_LIBRARY_PATH"))],
            surroundings=surroundings,
        )
        return replace(finding, evidence=[message, *finding.evidence])
    if cause in _LOADER_FIXES:
        fix = Fix(_LOADER_FIXES[cause])
    elif owner := installed.owner_of(culprit, surroundings):
        fix = owner.reinstallation
    elif toolkit in WHEELS:
        fix = install_fix((toolkit,), again=True)
    else:
        fix = Fix(_REINSTALL_DRIVER if "libcuda." in culprit else f"Reinstall {culprit}.")
    needed_by = "" if os.path.basename(path) in culprit else f", which {path} needs,"
    return Finding(cause, culprit, f"{culprit}{needed_by} {meaning}.", [message], fix)


def _culprit(path: str, message: str) -> str:
    """The file that the loader objects to, which may be a dependency of `path`."""
    if message.startswith(("dlopen(", "dlsym(")):
        dependency = re.search(r"Library not loaded: '?([^'\n]+)", message)
        return dependency[1] if dependency else path
    return message.partition(": ")[0] if ": " in message else path
