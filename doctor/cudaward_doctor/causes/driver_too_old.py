"""The driver cannot run the CUDA that a package was built with."""

import re

from cudaward_doctor import releases
from cudaward_doctor.cause import Cause, Check, Odds, Verdict, framework_of, says
from cudaward_doctor.causes._files import provider_of, user_of
from cudaward_doctor.facts import BuiltFor, Fact, Unresolved
from cudaward_doctor.fixes import builds, driver, libraries
from cudaward_doctor.fixes.proposal import Proposal, install
from cudaward_doctor.host import Host
from cudaward_doctor.installed import names
from cudaward_doctor.installed.names import dotted
from cudaward_doctor.prose import DRIVER, GPU_WORD, MATTERS, OLD, REFUSED_WORD, VERSION, A

_OR_NO_DRIVER = (
    "CUDA says the same where there is no driver at all: then give the container the GPU, or use "
    "the package's CPU build."
)


def _built_for(host: Host) -> int | None:
    tag = re.search(r"\+cu(\d\d)", host.version_of("torch"))
    return int(tag[1]) if tag else None


def _fix(fact: Fact, package: str | None = None, cuda: int | None = None) -> Proposal:
    host = fact.host
    if drop := driver.drop_compat(host):
        return drop
    if says("Triton Error.*image is invalid")(fact):
        return install(
            "Triton compiles with a ptxas of its own, which may be newer than torch's CUDA. Set "
            "TRITON_PTXAS_PATH to the ptxas of a CUDA that the driver runs, or update the driver."
        )
    update = driver.update_driver(host, cuda or _built_for(host))
    if not host.driver_cuda:
        return install(
            f"{update} Or use a build, or a toolkit, for the CUDA that `nvidia-smi` shows."
        )
    if older := builds.build_for(host, package or framework_of(fact), host.driver_cuda[0]):
        return older.adding(f"Or else: {update}")
    return install(f"{update} Or use builds, and a toolkit, for CUDA {dotted(host.driver_cuda)}.")


cause = Cause(
    "driver-too-old",
    "The driver is too old for the CUDA that the package was built with.",
    _fix,
    Check("nvidia-smi", "shows a lower CUDA version than the package's"),
    overrides=("symbol-missing",),
    blames="driver",
)
cause.when(Odds.LIKELY, test=lambda x: () < x.host.driver_cuda < (_built_for(x.host) or 0,))
# Triton compiles with a ptxas of its own, from CUDA 12.
cause.when(
    Odds.LIKELY, test=lambda x: () < x.host.driver_cuda < (12,) and "triton" in x.host.in_use
)
cause.when(Odds.UNLIKELY, test=lambda x: x.host.driver_cuda[:1] > (_built_for(x.host) or 99,))


@cause.rule(BuiltFor)
def _for_a_later_cuda(fact: BuiltFor) -> Verdict | None:
    host, framework, depth = fact.host, fact.framework, 2 if fact.cuda < (11,) else 1
    if not () < host.driver_cuda[:depth] < fact.cuda[:depth]:
        return None
    what = f"{framework.distribution} is built for" if framework else "The toolkit is"
    summary = (
        f"{what} CUDA {dotted(fact.cuda)}, and the driver runs CUDA up to "
        f"{dotted(host.driver_cuda)}."
    )
    proposal = (
        _fix(fact, framework.distribution.name, fact.cuda[0])
        if framework
        else libraries.toolkit(host)
    )
    library = host.driver or (releases.MAC_DRIVER if host.shows("macos") else releases.DRIVER)
    return cause.verdict(fact, summary, proposal, library=library)


@cause.rule(Unresolved)
def _lacks_a_newer_function(fact: Unresolved) -> Verdict | None:
    name = names.parse(provider := provider_of(fact) or "")
    if not name.is_driver:
        return None
    summary = f"The driver's {name.file} is older than {user_of(fact)} needs."
    odds = Odds.USUAL if fact.is_quoted else Odds.CERTAIN
    return cause.verdict(fact, summary, _fix(fact), odds, library=provider)


cause.error(
    "driver version is insufficient for CUDA runtime version\nCUDA_ERROR_INSUFFICIENT_DRIVER",
    "The driver is older than this CUDA runtime needs.",
    lambda fact: _fix(fact).adding(
        "" if fact.host.disk or fact.host.driver_cuda else _OR_NO_DRIVER
    ),
    statuses=(35,),
    otherwise="driver-missing",
)
cause.root(
    """
    NVIDIA driver on your system is too old
    <INCOMPATIBLE_CUDA_DRIVER|CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER>
    API call is not supported in the installed CUDA driver
    Driver does not support the required nvenc API version
    NVML_ERROR_FUNCTION_NOT_FOUND
    Possibly insufficient driver version
    OPTIX_ERROR_UNSUPPORTED_ABI_VERSION
    """,
    statuses=(36,),
)
cause.root(
    """
    unsatisfied condition: cuda>={n}
    This container was built for NVIDIA Driver Release ... compatibility mode is UNAVAILABLE
    """,
    "The host's driver is too old for the container's CUDA.",
    install(
        "Update the NVIDIA driver on the host, or use an image for the CUDA that `nvidia-smi` "
        "shows."
    ),
)
cause.root(
    """
    PTX was compiled with an unsupported toolchain
    CUDA_ERROR_UNSUPPORTED_PTX_VERSION
    Unsupported .version {n}; current version is
    """,
    "The driver is older than the compiler that made this PTX, even if their major is the same.",
    install(
        "Update the NVIDIA driver, or use a toolkit and builds no newer than `nvidia-smi` shows."
    ),
    statuses=(222,),
    only_if=lambda fact: "ptxas /" not in fact.evidence[0],
)
cause.warning(
    prose=rf"""
    {DRIVER} {VERSION} (on (your|this) system)? {OLD} {MATTERS}
    (insufficient|outdated|too old|invalid|unsupported) {DRIVER} version
    minim(um|al) (required|supported)? {DRIVER} (version|for)
    requires {A} ((newer|more recent) (nvidia|cuda) driver|{DRIVER} (version)? (>=|[\d.]+ or))
    driver (only supports|supports only|does not support) (up to)? cuda \d
    cuda (runtime|toolkit)? {VERSION} is (newer|higher) than {A} (cuda)? driver {MATTERS}
    """,
    keywords=rf"driver {GPU_WORD} \bold|insufficient|up(date|grade)|newer|{REFUSED_WORD}",
    otherwise="driver-missing",
)
