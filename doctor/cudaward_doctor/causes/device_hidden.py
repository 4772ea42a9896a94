"""There is a GPU, and CUDA_VISIBLE_DEVICES or a container hides it."""

from cudaward_doctor.cause import Cause, Check, Odds, shows
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes import driver
from cudaward_doctor.fixes.proposal import Proposal, advise, install, setting

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def _summary(fact: Observed) -> str:
    if (value := fact.host.env.get(_VISIBLE)) is not None:
        return f"{_VISIBLE}={value!r} leaves no GPU visible."
    return f"There is a GPU, but {_VISIBLE} or the container hides it."


def _fix(fact: Observed) -> Proposal:
    host = fact.host
    if setter := fact.fields.get("set by"):
        return Proposal("variables", f"It is set by {setter}: correct it there.")
    if _VISIBLE in host.env:
        return setting(host, "Unset it, or list a GPU that exists.", {_VISIBLE: None})
    text = (
        f"Unset {_VISIBLE}, or set it to a number that `nvidia-smi -L` lists. Look in the "
        "program's own code too."
    )
    otherwise = f"{driver.give_gpu(host)} If nothing hides it, reboot.".strip()
    return Proposal("variables", text).adding("" if host.shows("hidden") else otherwise)


cause = Cause(
    "device-hidden",
    _summary,
    _fix,
    Check("printenv CUDA_VISIBLE_DEVICES NVIDIA_VISIBLE_DEVICES", "names no GPU that exists"),
    Check("cmd /c set CUDA_VISIBLE_DEVICES", "names no GPU that exists"),
    overrides=("no-device", "driver-not-ready", "cpu-only-build"),
    blames="nothing",
)
_lists_none = shows("chosen", unless=("first-chosen",))
cause.when(Odds.CERTAIN, "hidden")
cause.when(Odds.CERTAIN, "chosen", test=lambda fact: fact.host.disk and _lists_none(fact))
cause.when(Odds.LIKELY, "chosen", test=_lists_none)
cause.when(
    Odds.RULED_OUT,
    test=lambda fact: not fact.is_quoted and not fact.host.shows("chosen"),
)
cause.error(
    """
    invalid device ordinal
    CUDA_ERROR_INVALID_DEVICE<:|(|$>
    Invalid <device id|CUDA device id|GPU id|GPU device id|GPU ordinal>
    Invalid CUDA <device=|--device>~requested...torch.cuda.is_available(): True
    Duplicate GPU detected : rank
    Illegal value for <Cuda|>DeviceIndex
    You requested gpu~: [~] But your machine only has: [0
    on CUDA device {n} but torch.cuda.device_count() is
    'visible_device_list' listed an invalid
    device >= 0 && device < num_gpus
    nvidia-container-cli: device error: ...unknown device
    """,
    "The program asks for a GPU by a number that it cannot see.",
    lambda fact: (
        _fix(fact)
        if _VISIBLE in fact.host.env
        else advise(
            f"Ask for a lower number: the visible GPUs are numbered from 0, whatever {_VISIBLE} "
            "calls them. Set that variable before the framework is imported, and start no more "
            "workers than GPUs."
        )
    ),
    keywords=r"gpus?\b|cuda\sdevice out\sof\srange|exceeds\sthe\s.*available|only\shas",
    statuses=(10, 101),
    otherwise="no-device",
)
cause.root("""
    CUDA_VISIBLE_DEVICES is set to <an empty string|-1>
    NVIDIA_VISIBLE_DEVICES is set to <none|void>
    CUDA is disabled due to setting NUMBA_DISABLE_CUDA
    """)
cause.error(
    "<NVML|nvml error|nvml.Init>: <Unknown Error|ERROR_UNKNOWN>\nNVML_ERROR_UNKNOWN",
    "The container has lost its right to the GPU, as happens when the host's systemd reloads.",
    "Restart the container. To keep it from happening, give it the GPU through CDI or with "
    "/dev/nvidia* as devices, or have the runtime use the cgroupfs driver. Check too that "
    "no-cgroups is false in the container toolkit's config.toml.",
    otherwise="driver-not-ready",
)
cause.error(
    """
    could not select device driver ... with capabilities: [[<gpu|compute>
    could not select device driver with capabilities: [[<gpu|compute>
    <unknown or invalid runtime name:|Unknown runtime specified> nvidia
    unresolvable CDI devices nvidia.com/gpu
    failed to discover GPU vendor from CDI
    nvidia-container-<runtime|runtime-hook|cli>: <executable file not found|no such file>
    no runtime for nvidia is configured
    did you <configure the NVIDIA Container Toolkit|set the docker default runtime to nvidia>
    """,
    "The container runtime cannot pass the GPU in: the NVIDIA Container Toolkit is not set up.",
    install(
        "Install the driver and nvidia-container-toolkit on the host, register it, and restart the "
        "runtime. For CDI, as Podman uses, run `nvidia-ctk cdi generate` too. For Kubernetes, "
        "register it with containerd, with --set-as-default.",
        "sudo nvidia-ctk runtime configure --runtime=docker",
        "sudo systemctl restart docker",
    ),
    otherwise="driver-missing",
)
cause.state(
    "container-without-gpu",
    "The driver is loaded, but this container has no /dev/nvidia0.",
    lambda fact: advise(driver.give_gpu(fact.host)),
)
