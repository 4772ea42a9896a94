"""libcuda does not match the kernel module, or the Mac's driver does not match the system build."""

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, shows, sign_of
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes import driver
from cudaward_doctor.fixes.proposal import Proposal, advise, install
from cudaward_doctor.prose import DRIVER


def _fix(fact: Observed) -> Proposal:
    host = fact.host
    if drop := driver.drop_compat(host):
        return drop
    if host.shows("windows", "wsl"):
        return advise("Reinstall the NVIDIA driver in Windows, with none inside WSL, and reboot.")
    return advise(
        "Reboot if the driver was updated. If that is not it, take any `compat` folder off "
        "LD_LIBRARY_PATH and out of a container's ld.so.conf, or reinstall the driver."
    )


cause = Cause(
    "driver-mismatch",
    "The driver's libraries and its kernel module are from different releases.",
    _fix,
    Check("cat /proc/driver/nvidia/version", "shows another release than libcuda's file name"),
    Check("nvidia-smi", "fails too"),
    blames="driver",
)
_OTHER_BUILD = "The Mac's NVIDIA driver was made for another build of macOS, so it does not load."


@cause.rule(Observed)
def _on_a_mac(fact: Observed) -> Verdict | None:
    host, sign = fact.host, sign_of(fact)
    is_possible = 35 in sign.statuses or (
        host.shows("mac-build") and {100, 303} & set(sign.statuses)
    )
    if not (host.shows("macos", "mac-build") and is_possible):
        return None
    odds = Odds.LIKELY if host.shows("mac-build") else Odds.POSSIBLE
    return cause.verdict(
        fact, _OTHER_BUILD, install(driver.WEB_DRIVER), odds, host.evidence("mac-build")
    )


cause.state("module-mismatch", "libcuda is from driver {n}, but the kernel runs driver {m}.")
cause.root(
    """
    Driver/library version mismatch
    ERROR_LIB_RM_VERSION_MISMATCH
    RM has detected an NVML/RM version mismatch
    kernel version {n} does not match DSO version
    NVRM: API mismatch
    NVIDIA kernel module has version ...but this NVIDIA driver component has
    nvidia<:|-uvm:|-modeset:> <disagrees about version of symbol|version magic|Version mismatch>
    CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    unsupported display driver / cuda driver combination
    """,
    prose=f"({DRIVER}|nvml) (and|/)? (kernel module)? version mismatch",
    statuses=(803,),
)
cause.root(
    "forward compatibility was attempted on non supported HW\nCOMPAT_NOT_SUPPORTED_ON_DEVICE",
    "libcuda is newer than the kernel module: a `compat` copy is loaded, or the driver was "
    "updated with no reboot.",
    lambda fact: _fix(fact).adding("Or update the driver to one for that CUDA."),
    statuses=(804,),
    otherwise="driver-too-old",
)
cause.error(
    "cudaGetDeviceCount()...Error 500:\ncuInit~CUDA_ERROR_NOT_FOUND",
    "A part of the driver is missing here, as when a container toolkit is older than the driver.",
    "Update the NVIDIA Container Toolkit, or Docker Desktop, and restart it.",
)
cause.root(
    """
    <CUDA|NVIDIA|Web> Driver...Update Required
    Web Driver...<is not compatible with|requires Mac OS X|requires macOS>
    Mac OS X version ... is not supported with this package
    """,
    _OTHER_BUILD,
    install(driver.WEB_DRIVER),
    otherwise="driver-too-old",
    only_if=shows("relevant"),
)
cause.state(
    "mac-driver",
    "NVIDIA's driver is for macOS build {n}, and this is build {m}.",
    install(driver.WEB_DRIVER),
)
