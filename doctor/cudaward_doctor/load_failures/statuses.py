"""What a CUDA status, or the lack of a GPU, says of the driver and the machine."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import hardware
from cudaward_doctor.installed import variables
from cudaward_doctor.releases import DRIVER
from cudaward_proto.report import Finding, Fix

ON_THE_CPU = "To compute without a GPU, set CUDAWARD_DEVICE=cpu."

# A status's name, the cause, what it means and the fix.
_STATUSES = (
    (
        "STUB_LIBRARY",
        "driver-stub",
        "The libcuda that was loaded is a toolkit's stub, not the driver.",
        "Take its folder out of the search path, or move it out of the way.",
    ),
    (
        "InsufficientDriver|UNSUPPORTED_PTX|INCOMPATIBLE_CUDA_DRIVER",
        "driver-too-old",
        "The driver is too old for this CUDA toolkit.",
        "Install a newer driver, or an older toolkit.",
    ),
    (
        "DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED",
        "driver-mismatch",
        "libcuda does not match the driver's kernel module.",
        "Reboot if the driver was updated. Take any `compat` folder off LD_LIBRARY_PATH.",
    ),
    (
        "OUT_OF_MEMORY|ALLOC(ATION)?_FAILED",
        "out-of-memory",
        "The GPU has too little free memory to start on.",
        "See what holds it with `nvidia-smi`, and end that or choose another GPU.",
    ),
    (
        "ARCH_MISMATCH|NO_BINARY_FOR_GPU",
        "gpu-unsupported",
        "This CUDA toolkit has no code for this GPU.",
        "Install a toolkit that supports it: CUDA 12 for old GPUs, the newest for new ones.",
    ),
    (
        "DEVICE_UNAVAILABLE",
        "driver-not-ready",
        "The GPU is held exclusively by another process, or its compute mode forbids use.",
        "See who holds it, and the compute mode, with `nvidia-smi`.",
    ),
    (
        "SYSTEM_NOT_READY",
        "driver-not-ready",
        "The driver is not ready.",
        "On an NVSwitch machine, start the nvidia-fabricmanager service.",
    ),
    (
        "ILLEGAL_|MISALIGNED|ECC_|LAUNCH_FAILED|LAUNCH_TIMEOUT|HARDWARE_STACK|INVALID_PC|ASSERT",
        "device-fault",
        "The GPU faulted on the simplest of work.",
        "Look for Xid lines in `dmesg`. If a reboot does not cure it, suspect the hardware.",
    ),
    (
        "SUBLIBRARY_VERSION_MISMATCH",
        "library-shadowed",
        "The parts of cuDNN that were loaded are of different versions.",
        "Keep one cuDNN, and take the others off LD_LIBRARY_PATH.",
    ),
    (
        "SUBLIBRARY_UNAVAILABLE|PREREQUISITE_MISSING|BUILTIN_OPERATION",
        "library-missing",
        "The library could not load one of its own parts.",
        "Reinstall it, and put its folder on LD_LIBRARY_PATH.",
    ),
    (
        "",
        "driver-not-ready",
        "CUDA refused to start. That the driver is in a bad state is a guess.",
        "Check `nvidia-smi` and `dmesg`. After a suspend, reload the nvidia_uvm module or reboot.",
    ),
)


def from_status(
    path: str,
    status_name: str,
    message: str,
    environment: Mapping[str, str],
    *,
    driver: str | None = None,
    root: Path = Path("/"),
) -> Finding:
    """`message` tells of a call into `path`. `driver` is the libcuda of that process."""
    from cudaward_doctor.installed.kernel import kernel_finding, mac_driver_finding

    driver = driver or _mapped_driver() or DRIVER
    if status_name == "CUDA_ERROR_NO_DEVICE":
        finding = no_device(environment, message, root=root)
    elif status_name == "CUDA_ERROR_INVALID_DEVICE" and "CUDA_VISIBLE_DEVICES" in environment:
        finding = hidden(environment, message)  # as when it lists one GPU twice
    else:
        _, cause, summary, fix = next(row for row in _STATUSES if re.search(row[0], status_name))
        culprit = driver if cause.startswith("driver-") else path
        finding = Finding(cause, culprit, summary, [f"{path}: {message}"], Fix(fix))
    if finding.cause in ("no-device", "driver-not-ready", "driver-mismatch"):
        deeper = kernel_finding(root, driver) or mac_driver_finding(root)
        finding = replace(deeper, evidence=[message, *deeper.evidence]) if deeper else finding
    is_wrong_copy = finding.cause == "driver-stub" or (
        finding.cause in ("driver-mismatch", "driver-too-old") and "compat" in driver
    )
    if is_wrong_copy and (change := without_folder_of(driver, environment)):
        # The driver's own path may be the far end of a link.
        kept = (change["LD_LIBRARY_PATH"] or "").split(":")
        gone = [e for e in variables.entries(environment, "LD_LIBRARY_PATH") if e not in kept]
        text = f"Take {' and '.join(dict.fromkeys(gone))} off LD_LIBRARY_PATH."
        finding = replace(finding, fix=Fix(text, env=change))
    elif is_wrong_copy and (change := variables.without(environment, "LD_PRELOAD", driver.__eq__)):
        finding = replace(finding, fix=Fix("Take it out of LD_PRELOAD.", env=change))
    elif finding.cause == "driver-stub" and os.path.isabs(driver):
        text = (
            "LD_LIBRARY_PATH does not lead to it: an RPATH, a RUNPATH, the cache of ld.so or a "
            "full path does. Take its folder out of that, or move it out of the way."
        )
        sudo = [] if os.access(os.path.dirname(driver), os.W_OK) else ["sudo"]
        command = shlex.join([*sudo, "mv", driver, f"{driver}.stub"])
        finding = replace(finding, fix=Fix(text, commands=[command] * driver.endswith(DRIVER)))
    return finding


def without_folder_of(path: str, environment: Mapping[str, str]) -> dict[str, str | None]:
    """The change that takes this file's folder off LD_LIBRARY_PATH. Empty if it is not on it."""
    file = os.path.realpath(path)
    name = DRIVER if os.path.basename(path).startswith("libcuda.") else os.path.basename(path)
    return variables.without(
        environment, "LD_LIBRARY_PATH", lambda entry: os.path.realpath(f"{entry}/{name}") == file
    )


def no_device(environment: Mapping[str, str], *evidence: str, root: Path = Path("/")) -> Finding:
    gpus = hardware.nvidia_gpus(root)
    visible = environment.get("CUDA_VISIBLE_DEVICES")
    first = (visible or "").partition(",")[0].strip()
    # If the list starts with a GPU that the machine has, something else has lost it.
    if visible is not None and not (first.isdecimal() and int(first) < len(gpus)):
        return hidden(environment, *evidence)
    advice = "Check `nvidia-smi`. Start a container with `--gpus all`. " if gpus else ""
    summary = "The driver finds no GPU." if gpus else "There is no NVIDIA GPU here."
    return Finding("no-device", None, summary, [*evidence, *gpus], Fix(advice + ON_THE_CPU))


def no_such_gpu(wanted: str, names: list[str]) -> Finding:
    evidence = [f"gpu:{ordinal} is {name}" for ordinal, name in enumerate(names)]
    fix = Fix("Choose one of these. They are numbered under CUDA_VISIBLE_DEVICES.")
    return Finding("no-device", None, f"There is no {wanted}.", evidence, fix)


def hidden(environment: Mapping[str, str], *evidence: str) -> Finding:
    summary = f"CUDA_VISIBLE_DEVICES={environment['CUDA_VISIBLE_DEVICES']!r} leaves no GPU visible."
    fix = Fix("Unset it, or list a GPU that exists.", env={"CUDA_VISIBLE_DEVICES": None})
    return Finding("device-hidden", None, summary, list(evidence), fix)


def _mapped_driver() -> str | None:
    """The file behind the name, if this is the process that loaded it."""
    from cudaward_doctor.installed.owners import read_text

    maps = read_text(Path("/proc/self/maps"))
    match = re.search(r"(?m)(/.*/libcuda\.so[\d.]*)$", maps)
    return match[1] if match else None
