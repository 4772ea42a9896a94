"""Proposals that get a program the driver and the GPU."""

from cudaward_doctor import releases
from cudaward_doctor.fixes.proposal import Proposal, advise, install
from cudaward_doctor.fixes.search_path import drop_folder
from cudaward_doctor.host import Host

_DOCKER = "start it with `--gpus all`, which needs the NVIDIA Container Toolkit on the host"
_KUBERNETES = (
    "give the pod a `nvidia.com/gpu` limit, and `runtimeClassName: nvidia` where that is not the "
    "default runtime"
)
IN_WSL = (
    "Install NVIDIA's current driver in Windows, and none inside WSL. Then run `wsl --update` and "
    "`wsl --shutdown`, and put /usr/lib/wsl/lib first on LD_LIBRARY_PATH."
)
WEB_DRIVER = (
    "Install NVIDIA's web driver for this exact system build (see `sw_vers`), then the newest "
    "CUDA driver. Neither exists after macOS 10.13."
)


def give_gpu(host: Host) -> str:
    """How a container or a job gets the GPU. Empty where it is known to be neither."""
    if host.shows("scheduler"):
        return "Ask the scheduler for a GPU, as with `--gres=gpu:1`, and run inside that job."
    if host.shows("kubernetes"):
        return f"In Kubernetes, {_KUBERNETES}."
    if host.shows("jetson") and host.shows("container"):
        return "Start the container with `--runtime nvidia`."
    text = f"If this is a container, {_DOCKER}. In Kubernetes, {_KUBERNETES}."
    if host.shows("container"):
        return text
    is_unknown = host.disk is None and host.system == "linux"
    return f"{text} In a hosted notebook or on a cluster, ask for a GPU." * is_unknown


def find_a_gpu(host: Host) -> Proposal:
    """A log seldom shows whether the machine has one."""
    proposal = advise("Use a machine with an NVIDIA GPU and its driver, or compute on the CPU.")
    if host.disk or host.shows("macos"):
        return proposal.adding(give_gpu(host))
    if host.shows("wsl"):
        return proposal.adding(IN_WSL)
    return proposal.adding(
        "If this is one, and `nvidia-smi` lists the GPU, unset CUDA_VISIBLE_DEVICES, in the "
        "program's own code too. Ray and Slurm empty it unless the task asks for a GPU. If that "
        "is not enough, install the current driver and reboot."
    ).adding(give_gpu(host))


def install_driver(host: Host) -> Proposal:
    """For a machine on which the driver's library is nowhere."""
    on_the_cpu = "With no NVIDIA GPU, use the package's CPU build."
    if host.shows("wsl"):
        return install(IN_WSL).adding(give_gpu(host) * host.shows("container"))
    if host.shows("no-gpu"):
        return find_a_gpu(host)
    if host.shows("container", "kubernetes", "scheduler"):
        text = "The driver comes from the host, so install it there if `nvidia-smi` fails there."
        return advise(f"{text} {give_gpu(host)} {on_the_cpu}")
    if host.shows("jetson"):
        return install("The driver is part of JetPack.", "sudo apt-get install nvidia-l4t-cuda")
    if host.shows("macos"):
        return install(f"{WEB_DRIVER} On a later Mac, compute on the CPU.")
    text = "Install the NVIDIA driver, and reboot. No wheel or toolkit includes it."
    if not host.shows("gpu-present"):
        text = f"If the machine itself lacks it: {text[0].lower()}{text[1:]}"
        return advise(give_gpu(host)).adding(text).adding(on_the_cpu)
    if host.shows("ubuntu"):
        return install(text, "sudo ubuntu-drivers install")
    if host.shows("debian"):
        return install(text, "sudo apt-get install nvidia-driver libcuda1")
    return install(text)


def update_driver(host: Host, cuda: int | None) -> str:
    if host.shows("macos"):
        return WEB_DRIVER
    if host.shows("jetson"):
        return "Use builds for this JetPack release, whose driver cannot be updated alone."
    where = (
        " in Windows" if host.shows("wsl") else " on the host" if host.shows("container") else ""
    )
    oldest = releases.OLDEST_DRIVERS.get(cuda or 0)
    needs = f"{cuda} needs {oldest} or later" if oldest else "12 needs 525, and 13 needs 580"
    return f"Update the NVIDIA driver{where}: CUDA {needs}."


def drop_compat(host: Host) -> Proposal | None:
    """A toolkit's forward-compatibility libcuda serves only some drivers and GPUs."""
    return drop_folder(host, host.driver) if host.driver and "compat" in host.driver else None
