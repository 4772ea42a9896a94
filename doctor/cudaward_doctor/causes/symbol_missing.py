"""A library lacks a symbol, and no better copy exists."""

import re

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, inspect, where
from cudaward_doctor.causes._files import is_unlinked, provider_of, user_of
from cudaward_doctor.facts import Unresolved
from cudaward_doctor.fixes import libraries
from cudaward_doctor.fixes.proposal import install
from cudaward_doctor.installed import names

_OF_BLAS = re.compile(r"cblas_|LAPACKE?_|mkl_|gotoblas|[sdcz](ge|sy|he|po|tr|or)[a-z]{2,3}_?$")
cause = Cause(
    "symbol-missing",
    "{lib} is from another release than the library that uses it, and lacks a symbol.",
    install("Reinstall the packages together, so that their versions match."),
    Check(inspect, "shows the symbol missing from the only copy"),
    where("lists only one copy"),
)


@cause.rule(Unresolved)
def _no_copy_has_it(fact: Unresolved) -> Verdict:
    host, provider, user = fact.host, provider_of(fact), user_of(fact)
    package, lacking = host.package_of(fact.user), [*fact.versions, *fact.symbols, "a symbol"][0]
    if re.match(r"_*Py", lacking):
        summary = f"{user} needs {lacking}, so it was built for another Python."
        proposal, provider = install(f"Build or install {package or user} for this Python."), None
    elif is_unlinked(fact):
        summary = f"{user} has CUDA kernels, and was linked without the CUDA runtime."
        proposal = install("Link it again with -lcudart, or with nvcc, or build it without CUDA.")
        provider = None
    elif _OF_BLAS.match(lacking):
        summary = f"{user} needs {lacking}, which the BLAS or LAPACK that was loaded lacks."
        proposal = install(
            "Install the one that it was built with, such as OpenBLAS or MKL, and take any other "
            f"off {host.variable}."
        )
    elif provider:
        summary = f"{user} was built against another {names.parse(provider).file} than {provider}."
        theirs = host.package_of(provider) or names.parse(provider).file
        proposal = install(f"Install releases of {package or user} and {theirs} that match.")
    else:
        summary = f"{user} needs {lacking}, which no library that it loads defines."
        proposal = install(
            f"Install a build of {package or user} that matches the libraries around it, or build "
            f"it again here. First check that {host.variable} does not bring a wrong library."
        )
    odds = Odds.CERTAIN if not fact.is_quoted else Odds.POSSIBLE if provider else Odds.USUAL
    culprit = provider if provider and fact.library else fact.user and host.seen(fact.user)
    return cause.verdict(fact, summary, proposal, odds, library=culprit)


cause.error(
    """
    The specified procedure could not be found
    WinError 127
    [Error 127]
    The operating system cannot run %1
    <0xC0000139|exit code -1073741511>
    .dll~error <code|code:|code is|> 127
    """,
    "A DLL lacks a function that another needs, so they come from different releases.",
    libraries.VISUAL_CPP.adding(
        "Then take other toolkits and Pythons off PATH, and install the packages again together, "
        "in releases for this Python."
    ),
    otherwise="package-mismatch library-shadowed version-mismatch",
)
