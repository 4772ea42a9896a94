"""The wording and the fixes for a death that nothing deeper explains."""

import os
import re

from cudaward_doctor.cause import Cause, Odds, Verdict
from cudaward_doctor.facts import Death
from cudaward_doctor.fixes.proposal import Proposal, advise
from cudaward_doctor.installed import catalog

# By their first bytes. A trap is a library's way to abort, and runs on no processor.
_X86_TRAP, _ARM_TRAP = rb"\x0f[\x0b\xb9\xff]|\x67\x0f\xb9", rb"(?s)..\x00\x00"
_MAY_BE_OWN = re.compile(r"SIG(TERM|INT|HUP|QUIT|USR.|.*ALRM|PROF|XCPU)")
_INSTALLED = re.compile(r"-packages/|^/(usr|lib|opt|System|Library)|conda")


def is_trap(instruction: bytes | None) -> bool:
    trap = _X86_TRAP if os.uname().machine == "x86_64" else _ARM_TRAP
    return bool(instruction and re.match(trap, instruction))


def verdict(cause: Cause, fact: Death) -> Verdict:
    during = f" during the attempt to {fact.step}" if fact.step else ""
    if fact.from_outside:
        # The sender of a signal that is no crash is not watched, and may be the program itself.
        how = "ended" if _MAY_BE_OWN.match(fact.signal or "") else "killed from outside"
        summary = f"The process was {how} by {fact.signal}{during}."
    elif fact.exception is not None:
        what = f"raised {fact.exception}" if fact.exception else _fate(fact)
        summary = f"The program {what}; nothing points to a library or the GPU."
    elif fact.library is None or fact.is_guess:
        guess = f"; the best guess at the culprit is {fact.name.file}" * bool(fact.library)
        summary = f"The process {_fate(fact)}{during}{guess}."
    else:
        summary = f"{fact.name.file} {_fate(fact)}{during}."
    odds = Odds.USUAL if fact.is_quoted and not fact.library else Odds.CERTAIN
    return cause.verdict(fact, summary, _fix(fact), odds, library=fact.library)


def _fate(fact: Death) -> str:
    if fact.hung:
        return "hung"
    if fact.signal:
        return f"crashed with {fact.signal}"
    if fact.exit_status is None:
        return "crashed" if fact.is_quoted else "ended for an unknown reason"
    return f"exited with status {fact.exit_status}"


def _fix(fact: Death) -> Proposal:
    name = fact.name.file or "the library in use"
    if fact.from_outside and fact.signal == "SIGKILL":
        return advise(
            "Find what sent the signal. One guess is the kernel, which kills a process when "
            "memory runs out and says so in its log."
        )
    if fact.from_outside:
        return advise(
            "Find what sent the signal: another process, or the program's own timer or kill."
        )
    if fact.exception is not None:
        return advise("The cause seems to be in the program itself: see its output.")
    if fact.failed_lookup:
        return advise(
            f"A guess: {name} cannot cope without {fact.failed_lookup}. Install that library, "
            f"or add the folder that holds it to {fact.host.variable}."
        )
    if fact.hung and (fact.name.is_driver or "torch/cuda" in (fact.frame or "")):
        return advise(
            "A guess: the GPU or its kernel driver is stuck. If `nvidia-smi` hangs too, restart "
            "the machine. If it is only slow, turn on its persistence mode."
        )
    if fact.hung:
        return advise(
            "If the work was only slow, allow it more time. Otherwise the stacks show what was "
            "being waited for; a lock, a device or a network file system is the usual guess."
        )
    if fact.stack_overflow:
        return advise(
            "A guess: the stack is too small, so raise its limit with `ulimit -s`. If that "
            f"changes nothing, {name} recurses without end."
        )
    if fact.signal == "SIGILL" and is_trap(fact.instruction):
        return advise(
            f"{name} ran a trap instruction on purpose, as after a failed check: the processor is "
            "not at fault. Try another version of it, and send its makers this report."
        )
    if fact.signal == "SIGBUS":
        return advise(
            "A guess: a mapped file shrank, or shared memory ran out. Check the free space, and "
            f"that nothing overwrote {name} while it was in use.",
            "df -h",
        )
    return _of_a_fault(fact, name)


def _of_a_fault(fact: Death, name: str) -> Proposal:
    if fact.library is None and fact.is_ours:
        text = "The cause is not known. If it happens again, file this report as a bug."
        return Proposal("report", text)
    if fact.library is None and fact.loading and fact.is_quoted:
        return advise(
            "A guess: two packages clash, so import this one alone, or before the others. If it "
            f"crashes alone, install it in a new environment, and unset {fact.host.variable}."
        )
    if fact.library is None:
        where = f"Start at {fact.frame}, where Python was" if fact.frame else "Use a debugger"
        return advise(f"No library is to blame. {where}, and check what it passes to native code.")
    if fact.loading:
        return advise(
            f"A guess: {name} is damaged, or does not match the driver or the libraries loaded "
            "with it. Reinstall or rebuild it, and check that this copy is the one you meant."
        )
    is_installed = _INSTALLED.search(fact.library) or catalog.is_of_cuda(name)
    if os.path.isabs(fact.library) and not is_installed:
        return advise(f"{name} is part of no package. If it is yours, debug it from the top frame.")
    return advise(
        f"A guess: {name} has a bug, or was given bad data. If it happens again, try another "
        "version of it, and send its makers this report."
    )
