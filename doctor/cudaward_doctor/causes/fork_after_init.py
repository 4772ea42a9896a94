"""A forked child used the CUDA that its parent had started."""

from cudaward_doctor.cause import RUN, Cause, Check, Odds, says, shows
from cudaward_doctor.facts import Observed, Weight
from cudaward_doctor.fixes.proposal import Proposal, advise, setting


def _fix(fact: Observed) -> Proposal:
    text = (
        "Start workers with multiprocessing's `spawn` method, as by set_start_method('spawn'), "
        "or make no CUDA call before the fork."
    )
    if "vllm" in fact.host.in_use:
        return setting(fact.host, text, {"VLLM_WORKER_MULTIPROC_METHOD": "spawn"})
    return advise(text).adding(
        "If nothing forks, reboot, and then update the driver." * (fact.weight is not Weight.ROOT)
    )


cause = Cause(
    "fork-after-init",
    "The process was forked after CUDA had started in its parent.",
    _fix,
    Check(RUN, "shows the failure in a child process only"),
    blames="nothing",
)
cause.when(Odds.RULED_OUT, "never-forks", "windows")
cause.when(Odds.LIKELY, "forked")
# Numba and PyCUDA have words of their own for a fork.
cause.when(Odds.UNLIKELY, test=says("at driver init|cuInit results in"))
cause.root(
    """
    Cannot re-initialize CUDA in forked subprocess
    CUDA initialized before forking
    fork~ after CUDA <was|has been|is> initialized
    To use CUDA with multiprocessing, you must use the 'spawn'
    """,
    name="forked",
)
cause.error(
    """
    CUDA_ERROR_NOT_INITIALIZED
    cudaErrorInitializationError
    <CUDA|CUDA error|CUDA driver error|cudaSuccess (3 vs. 0)><:|> initialization error
    <cuda|cuInit|cuDevice|cuCtx|cuMem|cuModule>~<failed:|error|Status:|)> initialization error
    """,
    "CUDA could not start in this process. Most often it was forked from one that had used it.",
    statuses=(3,),
    otherwise="driver-not-ready",
)
cause.warning(
    "failed: invalid <device |>context\nCUDA_ERROR_INVALID_CONTEXT",
    otherwise="driver-not-ready",
    only_if=shows("forked"),
)
