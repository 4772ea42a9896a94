"""A toolkit's stub stands in for the driver."""

import os

from cudaward_doctor import releases
from cudaward_doctor.cause import SURVEY, Cause, Check, Odds, Verdict, sign_of
from cudaward_doctor.facts import Observed
from cudaward_doctor.fixes import driver, search_path
from cudaward_doctor.fixes.proposal import Proposal, run, writing_in


def _fix(fact: Observed) -> Proposal:
    host, stub = fact.host, fact.host.driver or fact.library or ""
    if fact.better:
        return search_path.prefer(host, stub, fact.better, fact.route, can_drop=True)
    if host.disk is None or not os.path.isabs(stub):
        text = "Take the toolkit's `stubs` folder off LD_LIBRARY_PATH and out of ld.so.conf."
        return Proposal("variables", f"{text} {driver.give_gpu(host)}".strip())
    text = (
        "LD_LIBRARY_PATH does not lead to it: an RPATH, a RUNPATH, the cache of ld.so or a full "
        "path does. Take its folder out of that, or move it out of the way."
    )
    path = host.seen(stub)
    move = writing_in(host, os.path.dirname(path), "mv", path, f"{path}.stub")
    is_safe = path.endswith(releases.DRIVER)  # linkers need the one without a version
    proposal = search_path.drop_folder(host, stub) or search_path.drop_preload(host, stub)
    return proposal or run(text, *[move] * is_safe)


cause = Cause(
    "driver-stub",
    "The libcuda that was loaded is a toolkit's stub, not the driver.",
    _fix,
    Check(SURVEY, "shows which libcuda wins"),
    blames="driver",
)


@cause.rule(Observed)
def _on_the_search_path(fact: Observed) -> Verdict | None:
    causes = sign_of(fact).causes
    if not fact.host.shows("stubs-on-path") or not {"driver-missing", "no-device"} & set(causes):
        return None
    evidence = fact.host.evidence("stubs-on-path")
    return cause.verdict(
        fact, str(cause.summary), _fix(fact), Odds.LIKELY, evidence, library=releases.DRIVER
    )


cause.root(
    """
    CUDA_ERROR_STUB_LIBRARY
    CUDA driver is a stub library
    You should always run with libnvidia-ml.so that is installed with your NVIDIA Display
    You are running using the stub version of
    <calling init:|initialize program:|=>|loaded:> ...stubs/libcuda.
    stubs/libcuda.so<|.1><: undefined symbol|~ error 34>
    """,
    name="stub",
    statuses=(34,),
    library=releases.DRIVER,
)
