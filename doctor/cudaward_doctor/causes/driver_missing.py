"""There is no libcuda: the driver is not installed, or was not passed into the container."""

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, shows
from cudaward_doctor.causes._files import has_near_miss
from cudaward_doctor.facts import NotFound
from cudaward_doctor.fixes import driver
from cudaward_doctor.fixes.proposal import install
from cudaward_doctor.prose import ABSENT, CANNOT, DRIVER, IS, LOAD, A

cause = Cause(
    "driver-missing",
    "No NVIDIA driver is installed, or it was not passed into the container.",
    lambda fact: driver.install_driver(fact.host),
    Check("nvidia-smi", "is not found, or cannot reach the driver"),
    blames="driver",
)
cause.when(Odds.RULED_OUT, "driver-loaded", "gpu-listed")
cause.when(Odds.LIKELY, "no-driver")
cause.when(
    Odds.UNLIKELY, test=shows("smi-works", "driver-works", "gpu-works", unless=("container",))
)


@cause.rule(NotFound)
def _no_libcuda(fact: NotFound) -> Verdict | None:
    host, file = fact.host, fact.name.file
    if not fact.name.is_driver or (fact.search and has_near_miss(fact)):
        return None
    summary = f"{file} comes with the NVIDIA driver, which was not found."
    proposal = driver.install_driver(host)
    if "nvidia-container-cli" in " ".join(fact.evidence):
        proposal = install(
            "Make `nvidia-smi` work on the host. If it does, use Docker Engine from Docker's own "
            "packages: the snap, and Docker Desktop on Linux, cannot see the driver."
        )
    elif host.shows("no-gpu"):
        summary = f"There is no NVIDIA GPU here, and no {file}."
    elif host.shows("gpu-present"):
        summary = f"There is an NVIDIA GPU, but its driver's {file} is not installed."
    if fact.name.stem in ("nvcuvid", "nvidia-encode", "nvoptix"):
        proposal = proposal.after(
            "A container gets it only with NVIDIA_DRIVER_CAPABILITIES=all, and a distribution may "
            "have it in a package of its own, such as libnvidia-encode or libnvidia-decode."
        )
    odds = Odds.CERTAIN if fact.search else Odds.USUAL
    return cause.verdict(fact, summary, proposal, odds, host.evidence("gpu-present"))


cause.error(
    """
    Found no NVIDIA driver on your system
    <NVML|CUDA driver> <Shared |>Library Not Found
    NVML<|:>_ERROR_<LIBRARY_NOT_FOUND|DRIVER_NOT_LOADED>
    <nvml error|NVML>: driver not loaded
    The NVIDIA Driver was not detected
    CUDA driver library cannot be found
    shared object initialization failed
    could not load NVML library
    /dev/nvidiactl: no such <file|device>
    Unable to dynamically load the "cuda" shared library
    NVIDIA-SMI couldn't find libnvidia-ml.so
    <Cannot load|Failed to dlopen> <libcuda.so.1|nvcuda.dll>
    nvmlInit_v2_() INTERNAL ASSERT FAILED
    Function "cuInit" not found
    CUDA_ERROR_SHARED_OBJECT_INIT_FAILED
    """,
    statuses=(303,),
    otherwise="no-device",
)
cause.error(
    "couldn't communicate with the NVIDIA driver\nModule nvidia<|-uvm|-current> not found",
    "The driver's kernel module is not loaded.",
    "Install the driver for the running kernel, and reboot. After a kernel update DKMS must "
    "rebuild it, with that kernel's headers. Under Secure Boot it must be signed. On a cluster or "
    "in a hosted notebook, it means that this machine has no GPU: ask for one.",
    otherwise="driver-not-ready no-device driver-mismatch",
)
cause.symptom(
    "No platform detected, vLLM is running on UnspecifiedPlatform", otherwise="cpu-only-build"
)
cause.error(
    "No OpenCL device found\nclGetPlatformIDs~<NOT_FOUND_KHR|-1001>",
    "OpenCL does not find NVIDIA's driver.",
    lambda fact: driver.install_driver(fact.host).after(
        "Write libnvidia-opencl.so.1 in /etc/OpenCL/vendors/nvidia.icd, which images lack."
        * fact.host.shows("linux")
    ),
    otherwise="library-missing",
)
cause.warning(
    """
    nvidia-container-cli: initialization error: <driver|cuda> error
    nvidia-container-cli: <detection|ldcache|mount> error
    error executing hook ~nvidia-container-<toolkit|runtime-hook>
    error running hook...nvidia-container-<cli|runtime>
    create nvidia_driver_{n}:
    """,
    "The container runtime cannot reach the host's driver.",
    "Make `nvidia-smi` work on the host first, by installing the driver and rebooting. Then update "
    "the NVIDIA Container Toolkit, check that its config.toml names the host's real ldconfig, and "
    "restart the container runtime.",
    otherwise="driver-not-ready driver-mismatch",
)
cause.symptom(
    prose=f"""
    {DRIVER} (library)? ({ABSENT}|{IS} not (loaded|running))
    {CANNOT} {LOAD} {A} {DRIVER}
    no (system|usable)? {DRIVER} {IS} (found|detected|installed|available|loaded)
    nvidia-smi ({ABSENT}|is not recognized|: executable file not found)
    (command not found|no such file or directory) : nvidia-smi
    kernel driver does not appear to be running|unable to find libcuda.so dso
    """,
    otherwise="no-device",
    only_if=shows(unless=("gpu-works",)),
)
