"""This user may not open a library's file, or the GPU's."""

import os
import shlex

from cudaward_doctor.cause import Cause, Check
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes.proposal import Proposal, advise, command, run


def _readable(fact: Observed) -> Proposal:
    text = "Have its owner make it, and the folders above it, readable."
    if fact.host.shows("windows"):
        return advise("Reinstall it as this user, and check that an antivirus does not hold it.")
    barriers = fact.fields.get("barriers", fact.library or "").split("\n")
    if not os.path.isabs(barriers[0]):
        return run(f"{text} Check a sandbox's policy too.")
    return run(text, command(fact.host, "sudo", "chmod", "a+rX", *barriers))


def _join_group(fact: Observed) -> Proposal:
    if group := fact.fields.get("group"):
        line = f'sudo usermod -aG {shlex.quote(group)} "$USER"'
        return run(f"Join the group {group}, and log in again.", line)
    text = "Join the group that owns /dev/nvidia* (often video), and log in again."
    return advise(f"{text} A container or a job must be given the GPU.", "ls -l /dev/nvidia*")


cause = Cause(
    "permission-denied",
    "The system does not let this process reach the GPU.",
    _join_group,
    Check("ls -l /dev/nvidia*", "shows files that this user may not write, or a sandbox is in use"),
)
cause.root(
    """
    {lib}: cannot open shared object file: <Permission denied|Operation not permitted>
    {lib}: <open|stat>() failed with errno=<13|1>$
    {lib} (<open|stat>() failed with errno=<13|1>)
    {lib} (<errno=13|file system sandbox blocked>
    {lib}: file system sandbox blocked
    5] Access is denied. Error loading {lib}
    DLL load failed...Access is denied
    """,
    "This user may not read {path}.",
    _readable,
    name="unreadable",
)
cause.root(
    """
    NVML: Insufficient Permissions
    nvml error: insufficient permissions
    NVML<|:>_ERROR_NO_PERMISSION
    could not open the device file /dev/nvidia... (Permission denied)
    /dev/nvidia<ctl|0|-uvm><: Permission denied|: Operation not permitted|, O_RDWR) = -1 EACCES>
    /dev/nvidia<ctl|0|-uvm>, O_RDWR|O_CLOEXEC) = -1 <EACCES|EPERM>
    NvRmMemInitNvmap failed with Permission denied
    could not insert 'nvidia~: <Permission denied|Operation not permitted>
    avc: denied ...<path=/dev/|name=>nvidia
    """,
    "This user may not open the GPU's device files.",
    name="device-closed",
)
cause.error(
    """
    nvidia-container-cli: ...<failed to add device rules|permission denied>
    nvidia-container-cli: ...<operation not permitted|cgroup subsystem devices not found>
    GPU access blocked by the operating system
    """,
    "The system does not let this container or user reach the GPU.",
    "Update the NVIDIA Container Toolkit; for a rootless runtime, set no-cgroups in its "
    "config.toml. On WSL, update Windows and its NVIDIA driver.",
    otherwise="driver-not-ready",
)
cause.error(
    "CUDA_ERROR_<OPERATING_SYSTEM|NOT_PERMITTED>\nOS call failed or operation not supported on "
    "this OS",
    "A system call of the driver failed, as it does in a sandbox.",
    "Run it outside the sandbox, or relax the seccomp, SELinux or AppArmor profile.",
    statuses=(304, 800),
    otherwise="driver-not-ready",
)
cause.error(
    "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES\nERR_NVGPUCTRPERM",
    "Only an administrator may read the GPU's counters.",
    "Profile as one, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0.",
)
