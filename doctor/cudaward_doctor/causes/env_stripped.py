"""A launcher or the system dropped the variable that led to a library."""

import shlex
from pathlib import Path

from cudaward_doctor.cause import Cause, Check, Odds, Verdict
from cudaward_doctor.facts import NotFound
from cudaward_doctor.fixes import search_path
from cudaward_doctor.fixes.proposal import Proposal

_ON_A_MAC = (
    "Start a Python of your own directly: the system's Python, /bin/sh, /usr/bin/env and sudo all "
    "lose the variable. Or link the library into /usr/local/lib."
)
_ON_LINUX = (
    "sudo, cron and systemd do not pass the variable on. Run without them, or list the folder in "
    "a file under /etc/ld.so.conf.d and run `sudo ldconfig`."
)
cause = Cause(
    "env-stripped",
    "{variable} was dropped before the loader looked for {lib}.",
    _ON_A_MAC,
    Check(
        lambda fact: f"python -c 'import os; print(os.getenv(\"{fact.host.variable}\"))'",
        "prints None when it is started as your program is",
    ),
    overrides=("library-off-path", "broken-rpath", "library-missing"),
)


@cause.rule(NotFound)
def _dropped(fact: NotFound) -> Verdict | None:
    host, file = fact.host, fact.name.file
    if fact.dropped is None:
        return None
    variable, value, folder, by = fact.dropped
    if host.shows("variables-dropped"):
        summary = f"{variable} leads to {file}, but the loader drops it: {by}."
        proposal = search_path.without_variables(fact, Path(folder, file))
        evidence = ["The variable is deleted as that program starts, so its children lose it too."]
        return cause.verdict(fact, summary, proposal, evidence=evidence)
    who, prefix = by or "a launcher", shlex.join(["env", f"{variable}={value}"])
    summary = f"{file} is in {folder}, but {who} took that folder out of {variable}."
    text = f"Have {who} keep the variable, or put `{prefix}` before the program that it starts."
    odds = Odds.CERTAIN if by else Odds.LIKELY
    return cause.verdict(fact, summary, Proposal("variables", text), odds)


@cause.rule(NotFound)
def _in_a_log(fact: NotFound) -> Verdict | None:
    host, is_mac = fact.host, fact.name.format == "mach-o"
    is_launched = host.shows("sudo") or (is_mac and host.shows("protected"))
    is_shown = host.shows("variables-dropped") or (is_launched and host.shows("search-variable"))
    if fact.search or not fact.is_quoted or fact.name.is_driver or not (is_mac or is_shown):
        return None
    summary = f"{host.variable} was dropped before the loader looked for {fact.name.file}."
    proposal = Proposal("variables", _ON_A_MAC if is_mac else _ON_LINUX)
    evidence = host.evidence("variables-dropped", "search-variable", "sudo", "protected")
    odds = Odds.LIKELY if is_shown else Odds.UNLIKELY
    return cause.verdict(fact, summary, proposal, odds, evidence)


cause.symptom(
    """
    being ignored in restricted program
    unsafe use of <relative rpath|@executable_path|@loader_path|@rpath>
    DYLD_ environment variables being ignored because
    <relative path|relative paths|@rpath> not allowed in hardened program
    """,
    "macOS runs this program restricted, so dyld drops DYLD_LIBRARY_PATH and relative run paths.",
    otherwise="broken-rpath",
)
