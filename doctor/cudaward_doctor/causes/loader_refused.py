"""The loader found a sound file and would not have it: its stack, its TLS, or its mapping."""

import os

from cudaward_doctor.cause import Cause, Check, inspect
from cudaward_doctor.causes._files import better_copy_or
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes import search_path
from cudaward_doctor.fixes.proposal import Proposal, command, pip, run

cause = Cause(
    "loader-refused",
    "The loader refused {lib}.",
    "Update the package. Check for a noexec mount and for SELinux denials.",
    Check(inspect, "shows what the file asks of the loader"),
)


def _clear_flag(fact: Observed) -> Proposal:
    text = "Upgrade its package, or clear the flag, which is nearly always set by mistake."
    host, path = fact.host, fact.library or ""
    if os.path.isabs(path):
        return run(text, command(host, "patchelf", "--clear-execstack", host.seen(path)))
    text += " `patchelf --clear-execstack` on the file does that."
    package = next(filter(None, reversed(host.in_use)), None)
    return pip(text, "--upgrade", package) if package else run(text)


def _load_first(fact: Observed) -> Proposal:
    if fact.library and os.path.isabs(fact.library):
        return search_path.preload(fact.host, fact.library, "Have it loaded as the program starts.")
    return Proposal("variables", "Import its package before the others, or name it in LD_PRELOAD.")


cause.root(
    "{lib}: cannot enable executable stack",
    "{lib} asks for an executable stack, which glibc 2.41 and later refuse, as do some sandboxes.",
    _clear_flag,
    name="executable-stack",
)
cause.root(
    """
    {lib}: cannot allocate memory in static TLS block
    dlopen: cannot load any more object with static TLS
    Inconsistency detected by ld.so: ~dl-tls.c
    """,
    "{lib} needs more static thread-local storage than ld.so keeps for libraries opened late.",
    _load_first,
    name="static-tls",
)
cause.root(
    "{lib}: shared object cannot be dlopen()ed",
    "{lib} was linked with -z nodlopen, so dlopen refuses it.",
    _load_first,
    name="no-dlopen",
)
cause.root(
    "{lib}: cannot dynamically load <position-independent |>executable",
    "{lib} is a program or a bundle, not a library.",
    lambda fact: better_copy_or(fact, "Put the library in its place."),
    name="not-a-library",
)
_MOVE = "Move it off the noexec mount (for a temporary file, set TMPDIR), or mount that with exec."
cause.state("noexec", "{path} is on a file system that is mounted noexec.", _MOVE)
cause.error(
    """
    {lib}: <failed to map segment from shared object|cannot map zero-fill pages>
    {lib}: cannot <restore segment prot|change memory protections|make segment writable>
    """,
    "The loader could not map {lib}: a noexec mount or a security policy forbids it.",
    f"{_MOVE} If it is on none, allow the job more memory, or raise `ulimit -v`.",
    name="unmappable",
    otherwise="out-of-memory",
)
