"""A library uses instructions that this processor lacks."""

import re

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, framework_of, replay
from cudaward_doctor.causes import _deaths
from cudaward_doctor.facts import Death, Fact, Weight
from cudaward_doctor.fixes.proposal import Proposal, install, setting
from cudaward_doctor.prose import MATTERS, A

# x86-64's, by their first bytes.
_INSTRUCTIONS = (
    (rb"\x62", "an AVX-512 instruction"),
    (rb"[\xc4\xc5]", "an instruction of the AVX family (AVX, AVX2, FMA, BMI or AMX)"),
    (rb"\x8f|\x0f[\x0e\x0f]", "an instruction that only some AMD processors have"),
    (rb"[\x66\xf2\xf3]?[\x40-\x4f]?\x0f[\x38\x3a]", "an instruction of SSE4, AES or SHA"),
)


def _fix(fact: Fact) -> Proposal:
    if fact.host.shows("jetson"):
        text = "On a Jetson it is usually OpenBLAS, which mistakes the processor."
        return setting(fact.host, text, {"OPENBLAS_CORETYPE": "ARMV8"})
    what = (
        fact.host.package_of(fact.library) or fact.name.file or framework_of(fact) or "the package"
    )
    return install(
        f"Install a build of {what} for an older processor, as conda's or an old release is, or "
        "build it on this machine. On Apple "
        "silicon use an arm64 Python and image; in a virtual machine, pass the host's processor "
        "through."
    )


cause = Cause(
    "cpu-unsupported",
    "The package uses instructions, such as AVX, that this processor or emulator lacks.",
    _fix,
    Check(replay, "names the library that holds the instruction"),
    overrides=("crash", "crash-on-load"),
)


@cause.rule(Death)
def _illegal_instruction(fact: Death) -> Verdict | None:
    code = fact.instruction
    if fact.signal != "SIGILL" or code == b"" or fact.from_outside or _deaths.is_trap(code):
        return None
    kinds = (kind for start, kind in _INSTRUCTIONS if code and re.match(start, code))
    kind = "an instruction" if fact.host.shows("arm") else next(kinds, "an instruction")
    summary = f"{fact.name.file or 'The program'} uses {kind} that this processor cannot run."
    evidence = [f"The code at the fault is {code.hex(' ')}."] if code else []
    odds = Odds.CERTAIN if code else Odds.LIKELY
    return cause.verdict(fact, summary, _fix(fact), odds, evidence, weight=Weight.ERROR)


cause.state("instructions", "{path} {reason}.")
cause.root(
    """
    library was compiled to use {word} instructions, but these aren't available
    jaxlib was built using {word} instructions, which your CPU
    CPU ISA level is lower than required
    CPU does not support x86-64-v
    does not meet the minimum requirements for use of the Intel(R) Math Kernel
    built with baseline optimizations: ... but your machine doesn't support
    """,
    prose=rf"""
    (cpu|processor) (does no?t (support|have)|lacks) {A} (avx|sse|fma) {MATTERS}
    requires? (a cpu with)? (avx|sse4) [\w,]{{0,30}}? (cpu|support|instruction) {MATTERS}
    """,
)
