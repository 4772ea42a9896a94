"""The driver is installed, and will not start."""

from cudaward_doctor.cause import Cause, Check, shows
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes import driver
from cudaward_doctor.fixes.proposal import Proposal, advise, run
from cudaward_doctor.prose import CANNOT, CUDA_SAYS, GPU_WORD, GPUS, A

_INIT_FAILED = "(init(iali[sz]ation)? fail|failed to init)"


def _reload(fact: Observed) -> Proposal:
    if fact.host.shows("wsl"):
        return advise(driver.IN_WSL)
    if not fact.host.shows("linux"):
        return advise("Restart the machine. If it stays, update the NVIDIA driver.")
    text = (
        "Reload its nvidia_uvm module, on the host and with no program using the GPU, and restart "
        "any container. Or reboot. If it stays, install the current driver."
    )
    return run(text, "sudo modprobe -r nvidia_uvm", "sudo modprobe nvidia_uvm")


cause = Cause(
    "driver-not-ready",
    "The driver is installed, but is not in a state to work.",
    _reload,
    Check("sudo dmesg | grep -i -e nvrm -e nvidia", "shows the driver's errors"),
    Check("nvidia-smi", "fails too"),
    blames="driver",
)
cause.state(
    "module-not-loaded",
    "The NVIDIA kernel module is not loaded.",
    run("Load it. If that fails, `dmesg` says why.", "sudo modprobe nvidia"),
)
cause.state(
    "module-not-built",
    "The NVIDIA kernel module was not built for this kernel, {kernel}.",
    run(
        "Install this kernel's headers, and build it.",
        "sudo dkms autoinstall",
        "sudo modprobe nvidia",
    ),
)
cause.root(
    "could not insert 'nvidia...': <Key was rejected by service|Required key not available>",
    "Secure Boot refuses the driver's kernel module, which is not signed.",
    "Enrol the module's key with mokutil and reboot, or install the distribution's signed driver.",
    name="secure-boot",
)
cause.error(
    """
    Bad return status for module build......nvidia
    Unable to find the kernel source tree for the currently running kernel
    <The nvidia kernel module was not created|error occurred while ~ "Building kernel modules">
    Unable to load the <kernel module 'nvidia.ko'|'nvidia-drm' kernel module>
    """,
    "The driver's kernel module could not be built for this kernel.",
    "Install this kernel's headers and the gcc that built it. Then install the newest driver from "
    "the distribution's packages, since an old one does not build for a new kernel.",
    otherwise="compiler-unsupported",
)
cause.root(
    """
    NVRM: ~probe routine <was not called|failed>
    NVRM: ...<rm_init_adapter failed|Failed to copy vbios|Cannot initialize GSP firmware>
    Nouveau kernel driver is currently in use
    Failed to <initialize|load> the NVIDIA kernel module
    """,
    lambda fact: (
        f"The GPU is held by {fact.fields.get('by', 'another driver, such as nouveau')}, not "
        "NVIDIA's."
    ),
    advise(
        "Blacklist nouveau, or take the GPU off vfio-pci's list. Then rebuild the initramfs, and "
        "reboot.",
        "lspci -k -d 10de:",
    ),
    name="gpu-taken",
)
cause.error(
    "/dev/nvidia<0|-uvm|-uvm-tools|-modeset>: no such file or directory",
    lambda fact: f"There is no {fact.fields.get('node', 'device file')}, which CUDA needs.",
    run("Make the device files, on the host.", "sudo nvidia-modprobe -c 0 -u"),
    name="no-device-files",
)
cause.error(
    "^No devices were found",
    "nvidia-smi reaches the driver, which has started no GPU.",
    advise(
        "Run nvidia-smi on the host, before any container starts. If it finds none there, reboot "
        "and read `dmesg`: a Blackwell GPU needs the open kernel modules, and one before Turing "
        "the closed ones."
    ),
    otherwise="no-device device-hidden",
    only_if=shows("relevant"),
)
cause.root(
    "CUDA_ERROR_SYSTEM_NOT_READY\nsystem not yet initialized",
    "The NVSwitch fabric is not up.",
    run(
        "Install and start the fabric manager on the host, in the same version as the driver.",
        "sudo systemctl start nvidia-fabricmanager",
    ),
    statuses=(802,),
)
cause.error(
    """
    CUDA_ERROR_<MPS_|DEVICE_NOT_LICENSED>
    MPS <client failed to connect|server is not ready|client has been terminated>
    device doesn't have valid Grid license
    """,
    "A service that the driver relies on, MPS or vGPU licensing, turns this process away.",
    "Restart that service, and read its log.",
    statuses=(102, 805, 806, 807, 808, 809, 810),
)
cause.error(
    """
    CUDA-capable device<s are|(s) is/are> busy or unavailable
    CUDA_ERROR_DEVICE<S|>_UNAVAILABLE
    exclusive-thread device already in use
    """,
    "Another process holds the GPU exclusively, or its compute mode forbids use.",
    lambda fact: advise(
        "End that process, or set the compute mode to Default with `nvidia-smi -c 0`. If no "
        f"process holds it: {_reload(fact).text}"
    ),
    statuses=(46,),
    otherwise="out-of-memory",
)
cause.root(
    """
    has fallen off the bus
    GPU <is lost|requires reset>
    Unable to determine the device handle for GPU
    RmInitAdapter failed
    NVML_ERROR_<GPU_IS_LOST|RESET_REQUIRED|IRQ_ISSUE|INSUFFICIENT_POWER>
    NVRM: Xid (...): <62|79|119|120>,
    """,
    "The driver has lost contact with the GPU.",
    "Reboot. If it comes back, check the card's power, cooling and seating.",
    otherwise="no-device",
)
cause.warning(
    """
    CUDA unknown error
    CUDA_ERROR_<UNKNOWN|ILLEGAL_STATE>
    <cuda|cuInit|cuCtx|number of gpus>~<:|)|with error> unknown error
    the operation cannot be performed in the present state
    could not insert 'nvidia
    <cudaGetDeviceCount|cuInit>~<:|)|error> operation not supported
    """,
    "The driver would not start, and gives no reason. A suspend often leaves it so.",
    statuses=(30, 401, 999),
    otherwise="driver-mismatch",
)
cause.symptom(
    prose=rf"""
    ({CANNOT} init(iali[sz]e)?|(error|failed) initiali[sz]ing) {A} (cuda|nvml|gpu|nvidia)
    (cuda|nvml) (driver|runtime|backend|rt|\w*\.jl)? (library|vram)? {_INIT_FAILED}
    call to cuinit results in|cuinit (returned|err|: cuda error)|error from cudagetdevicecount
    nvrm(gpulibopen|memmgrinit) failed
    (cuinit|cu(ctxcreate|deviceprimaryctxretain)|cudagetdevice(count)?) (\(0?\))? fail
    (failed call to|gpuarrayexception:|error calling) (cuinit|nvml\.?init)|error at driver init
    failed initializing streamexecutor for cuda|cuda\.init\(\) pycuda\.driver\.\w+error
    {CANNOT} (create {A} cuda context|get {A} (number of {GPUS}|cuda device count))
    {CUDA_SAYS} (initialization|unknown) error|cuda is installed, but device gpu
    cuda error .{{0,40}} while calling init|wasnt able to create a context
    """,
    summary="CUDA would not start, and its message does not say why.",
    keywords=rf"{GPU_WORD} \binit|start|context|driver fail|unable|cannot|could.not",
    name="refused-start",
    otherwise="no-device driver-mismatch fork-after-init",
    only_if=shows(unless=("gpu-works",)),
)
