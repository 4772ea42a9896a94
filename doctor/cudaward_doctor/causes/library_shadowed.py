"""A wrong copy of a library wins, or the versions of its parts are mixed."""

import os
import re
from dataclasses import replace

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, replay, sign_of, where
from cudaward_doctor.causes._files import is_unlinked, provider_of, user_of
from cudaward_doctor.facts import Fact, Observed, Shadowed, Unresolved
from cudaward_doctor.fixes import libraries, search_path
from cudaward_doctor.fixes.proposal import Proposal
from cudaward_doctor.installed import catalog, names


def _clear(fact: Fact, library: str | None = None) -> Proposal:
    component = catalog.component_of(names.parse(library or fact.library or ""))
    return search_path.clear(fact.host, component.title if component else "copy")


cause = Cause(
    "library-shadowed",
    "A wrong copy of {lib} comes first on the search path.",
    _clear,
    Check(replay, "shows which copy wins, and why"),
    where("lists a copy that is not the package's own"),
)


@cause.rule(Shadowed)
def _hides_a_better_copy(fact: Shadowed) -> Verdict:
    host, loaded, user = fact.host, fact.library or "", os.path.basename(fact.user)
    name, folder = fact.name.file, host.seen(os.path.dirname(loaded))
    summary = {
        "preload": f"LD_PRELOAD forces the {name} in {folder} on {user}.",
        "search-path": f"The {name} in {folder} wins by {host.variable}, and {user} needs another.",
    }.get(fact.route, f"The {name} in {folder} is found first, and {user} needs another.")
    proposal = search_path.prefer(host, loaded, fact.better, fact.route, fact.can_drop_folder)
    odds = Odds.CERTAIN if fact.is_sure else Odds.USUAL
    return cause.verdict(fact, summary, proposal, odds)


@cause.rule(Unresolved)
def _in_a_log(fact: Unresolved) -> Verdict | None:
    provider, user = provider_of(fact), fact.user or ""
    name = names.parse(provider or "")
    is_elsewhere = name.is_driver or names.GLIBC.fullmatch(name.file) or is_unlinked(fact)
    if not fact.is_quoted or is_elsewhere:
        return None
    summary = (
        f"{user_of(fact)} needs what the loaded {name.file or 'library'} lacks, so a copy from "
        "another release came first on the search path."
    )
    proposal = _clear(fact, provider)
    if (component := catalog.component_of(name)) and fact.host.package_of(user):
        majors = catalog.wheel_releases(name) or (12, 13)
        wheel = catalog.requirement_for(
            replace(name, version=()), libraries.cuda_major(fact.host, majors)
        )
        conda = f" (in conda, {component.conda})" * fact.host.shows("conda")
        proposal = proposal.adding(
            f"If it is not, the installed {component.title} is too old or overwritten: reinstall "
            f"{wheel}{conda} with --force-reinstall, in the version that the package requires."
        )
    is_foreign = bool(fact.library) and not fact.host.package_of(fact.library)
    is_by_the_system = re.match(r"/System/|(/usr)?/lib(64|/\w+-linux-gnu)?/lib", user)
    odds = Odds.USUAL if component or is_foreign or is_by_the_system else Odds.UNLIKELY
    return cause.verdict(fact, summary, proposal, odds, library=provider)


@cause.rule(Observed)
def _another_driver(fact: Observed) -> Verdict | None:
    """Where one program has the GPU, another that sees none has loaded another libcuda."""
    host = fact.host
    is_seen = host.shows("gpu-works") or (host.shows("wsl") and host.shows("smi-works"))
    if 100 not in sign_of(fact).statuses or not is_seen or host.shows("hidden"):
        return None
    summary = "Another program sees the GPU, so this one has loaded a wrong copy of libcuda."
    text = (
        "Remove the other libcuda, or put the driver's folder first on LD_LIBRARY_PATH. In WSL "
        "that is /usr/lib/wsl/lib, and a Linux driver package brings the wrong copy. Numba also "
        "takes the file's path in NUMBA_CUDA_DRIVER."
    )
    proposal, evidence = Proposal("variables", text), host.evidence("gpu-works", "smi-works")
    return cause.verdict(fact, summary, proposal, Odds.LIKELY, evidence, library="libcuda.so.1")


cause.root(
    """
    cuDNN version incompatibility: PyTorch was compiled against
    CUDNN_STATUS_<SUBLIBRARY_|>VERSION_MISMATCH
    """,
    "The cuDNN that was loaded, or one of its parts, is not the framework's own.",
    otherwise="version-mismatch",
    library="libcudnn",
)
cause.symptom(
    """
    <GET|FIND> was unable to find an engine to execute this computation
    CUBLAS_STATUS_<INVALID_VALUE|NOT_SUPPORTED> when calling cublas~<gemm|Matmul>
    CUDNN_BACKEND_API_FAILED
    No execution plans support the graph
    """,
    "cuDNN or cuBLAS refused an ordinary call, as one from another release than torch's does.",
    lambda fact: _clear(fact).adding(
        "If it is not, upgrade the framework, and free the GPU's memory."
    ),
    otherwise="out-of-memory gpu-unsupported",
)
cause.error(
    "driver missing function: cu",
    "The file that was loaded as the driver is another library, or a very old driver.",
    "Unset NUMBA_CUDA_DRIVER and NUMBAPRO_CUDA_DRIVER, or point them at libcuda or nvcuda.dll. "
    "If they are not set, update the driver.",
    otherwise="driver-too-old",
)
for _name in ("cuBLAS", "cuDNN", "cuFFT", "cuPTI", "cuSOLVER", "cuSPARSE"):
    cause.error(
        f"Unable to load {_name}. Is it installed?",
        f"JAX cannot load {_name}. Most often a toolkit on {{variable}} hides its own libraries.",
        otherwise="library-missing version-mismatch",
        library=f"lib{_name.lower()}",
        package="jax",
    )
cause.root(
    "Incompatible library version: ... or later, but {lib} provides version",
    "The {lib} that dyld found first is older than the one that is needed.",
    otherwise="version-mismatch",
)
for _name in ("torch", "tensorflow", "jax", "cupy", "numba", "triton", "pycuda"):
    cause.root(
        f'<File|/|\\>{_name}.py", line......partially initialized module {_name} has no',
        f"A script called {_name}.py is imported in place of the package.",
        "Rename that script.",
        only_if=lambda fact: "-packages" not in fact.evidence[0],
    )
