"""What is wrong with the kernel's half of the driver. Asked only once CUDA has not started."""

import grp
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from cudaward_doctor import hardware
from cudaward_doctor.facts import Basis, Observed, SignName, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.installed import names
from cudaward_doctor.installed.places import glob
from cudaward_doctor.installed.surroundings import read_text
from cudaward_doctor.sources import observed

_MODULE = "nvidia.ko"
_WEB_DRIVER = "Library/Extensions/NVDAStartupWeb.kext"


def fault(host: Host) -> Observed | None:
    """WSL's GPU is Windows's, and a Jetson's has modules and device files of its own."""
    assert host.disk
    root = host.disk.root
    if host.shows("macos", "wsl", "jetson") or not (gpus := hardware.nvidia_gpus(root)):
        return mac_driver(host)
    module, nodes = hardware.kernel_module(root), hardware.device_nodes(root)
    if module is None and not nodes:
        return _no_module(host, root, gpus)
    library = host.driver and release_of_driver(host.driver)
    if module and library and module != library:
        evidence = [f"{host.driver} is {os.path.realpath(host.driver or '')}."]
        return _fact(host, "module-mismatch", host.driver, evidence, n=library, m=module)
    if closed := [node for node, is_open in nodes.items() if not is_open]:
        owner = closed[0].stat().st_gid
        groups = [group.gr_name for group in grp.getgrall() if group.gr_gid == owner != 0]
        evidence = [f"{node} has mode {node.stat().st_mode & 0o777:o}." for node in closed]
        return _fact(host, "device-closed", str(closed[0]), evidence, group="".join(groups[:1]))
    if not any(node.name[-1].isdecimal() for node in nodes):
        if host.shows("container"):
            return _fact(host, "container-without-gpu", None, ["This is a container."])
        return _fact(host, "no-device-files", _MODULE, gpus, node="/dev/nvidia0")
    if root / "dev/nvidia-uvm" not in nodes:
        present = ", ".join(node.name for node in nodes)
        evidence = [f"There is only {present}, which is enough for nvidia-smi."]
        return _fact(host, "no-device-files", "nvidia-uvm.ko", evidence, node="/dev/nvidia-uvm")
    return None


def mac_driver(host: Host) -> Observed | None:
    """NVIDIA's driver for the Mac starts only on the system build that it was made for."""
    assert host.disk
    root, keys = host.disk.root, ("IOKitPersonalities", "NVDAStartup", "NVDARequiredOS")
    start = _plist(root / _WEB_DRIVER / "Contents/Info.plist", *keys)
    build = _plist(root / "System/Library/CoreServices/SystemVersion.plist", "ProductBuildVersion")
    if not start or not build or build.startswith(start):
        return None
    evidence = [f"/{_WEB_DRIVER} has NVDARequiredOS = {start}, and starts on no other build."]
    return _fact(host, "mac-driver", f"/{_WEB_DRIVER}", evidence, n=start, m=build)


def release_of_driver(path: str | Path) -> str | None:
    """The real file is named for it: libcuda.so.580.65.06."""
    version = os.path.basename(os.path.realpath(path)).partition(".so.")[2]
    return version if names.numbers(version)[:1] > (99,) else None


def _no_module(host: Host, root: Path, gpus: list[str]) -> Observed:
    for card in hardware.cards(root):
        if card.bound_to in ("nouveau", "vfio-pci"):
            return _fact(host, "gpu-taken", _MODULE, gpus, by=card.bound_to)
    kernel = read_text(root / "proc/sys/kernel/osrelease").strip()
    files = sorted(root.glob("lib/modules/*/[uek]*/**/nvidia*.ko*"))
    built = {file.relative_to(root).parts[2] for file in files if "nvidiafb" not in file.name}
    if built and kernel not in built:
        evidence = [*gpus, f"It is built for {', '.join(sorted(built))}."]
        return _fact(host, "module-not-built", _MODULE, evidence, kernel=kernel)
    secure_boot = glob(root, "sys/firmware/efi/efivars/SecureBoot-*")
    if any(read_text(file).endswith("\1") for file in secure_boot):
        evidence = [*gpus, "Secure Boot is on, and the module is not loaded."]
        return replace(_fact(host, "secure-boot", _MODULE, evidence), is_doubtful=True)
    return _fact(host, "module-not-loaded", _MODULE, gpus)


def _fact(
    host: Host, sign: SignName, library: str | None, evidence: list[str], **fields: str
) -> Observed:
    host = replace(host, driver=library if sign == "module-mismatch" else None)
    fact = observed(host, Basis.PROBED, sign, library, *evidence, **fields)
    return replace(fact, weight=Weight.ROOT)


def _plist(path: Path, *keys: str) -> str | None:
    if not (text := read_text(path)):
        return None
    import plistlib

    try:
        value: Any = plistlib.loads(os.fsencode(text))
        for key in keys:
            value = value[key]
    except Exception:  # plistlib raises whatever its XML or binary parser does
        return None
    return str(value)
