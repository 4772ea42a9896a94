"""The driver finds no GPU."""

from cudaward_doctor.cause import SURVEY, Cause, Check, Odds, shows, sign_of
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes import driver
from cudaward_doctor.fixes.proposal import Proposal, advise
from cudaward_doctor.prose import ABSENT, CANNOT, FIND, GPUS, IS, MATTERS, A


def _summary(fact: Observed) -> str:
    if fact.host.shows("no-gpu", "macos") and not fact.host.shows("gpu-present"):
        return "There is no NVIDIA GPU here."
    return "The driver finds no GPU."


def _fix(fact: Observed) -> Proposal:
    if fact.host.shows("gpu-present"):
        return advise("Check that `nvidia-smi` lists it.").adding(driver.give_gpu(fact.host))
    return driver.find_a_gpu(fact.host)


cause = Cause("no-device", _summary, _fix, Check("nvidia-smi -L", "lists no GPU"), blames="nothing")
cause.when(Odds.RULED_OUT, "gpu-works", "gpu-listed")
cause.when(Odds.UNLIKELY, "driver-works", "smi-works")
cause.when(
    Odds.CERTAIN, test=lambda fact: fact.host.shows("no-gpu") and 100 in sign_of(fact).statuses
)
cause.error(
    """
    no CUDA-capable device is <detected|available>
    CUDA_ERROR_NO_DEVICE
    No CUDA GPUs are available
    No visible GPU devices
    <Error|:> no CUDA device$
    no NVIDIA GPU device is present
    No devices found. Waiting indefinitely
    NVRM: No NVIDIA <GPU|graphics adapter> found
    """,
    name="no-device",
    statuses=(38, 100),
    otherwise="device-hidden driver-not-ready",
)
cause.error(
    "WSL environment detected but no adapters were found\nCore Nvidia component ~ not found in",
    "Windows passes no GPU into WSL.",
    f"{driver.IN_WSL} On a machine with no NVIDIA GPU, leave out `--gpus`.",
    otherwise="driver-missing",
)
cause.error(
    "nodes are available: ...Insufficient nvidia.com/gpu\nunhealthy devices nvidia.com/gpu",
    "No node of the cluster offers a free GPU.",
    advise(
        "If the nodes list no nvidia.com/gpu, run NVIDIA's device plugin on them, with the NVIDIA "
        "runtime. If they do, other pods hold every GPU.",
        "kubectl describe nodes",
    ),
)
cause.error(
    "arch_list[-1] += '+PTX'~IndexError",
    "torch looks for a GPU to learn what to compile for, and the build sees none.",
    "Set TORCH_CUDA_ARCH_LIST to the compute capabilities to build for, such as 8.6.",
)
cause.state(
    "no-such-gpu",
    "There is no {wanted}.",
    "Choose one of these. They are numbered under CUDA_VISIBLE_DEVICES.",
)
cause.state(
    "sees-no-gpu",
    "{framework} sees no GPU, though there is one. Why is not known.",
    advise("Check the driver and the libraries.", SURVEY),
)
cause.symptom(
    prose=rf"""
    no {GPUS} {IS} (found|detected|available|present|visible|discovered)
    ({CANNOT} {FIND}|there (is|are) no|(found|detected|has) (0|no)) {A} {GPUS}
    no (available|usable|supported|compatible|visible|valid) {GPUS}
    (needs|requires) (an?|at least one) {GPUS} {MATTERS}|failed : num {GPUS} > 0
    number of {GPUS} : 0(?!\d)|{GPUS} ({ABSENT}|{IS} (requested|required) ,? but no)
    """,
    otherwise="driver-missing device-hidden cpu-only-build",
    only_if=shows(unless=("gpu-works",)),
)
