"""A copy is on disk, where the loader does not look."""

import re
from dataclasses import replace
from pathlib import Path
from string import Template

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, replay, shows, where
from cudaward_doctor.causes._files import extension_of, missed
from cudaward_doctor.facts import NotFound, Observed
from cudaward_doctor.fixes import search_path
from cudaward_doctor.fixes.proposal import Proposal, install, run, setting
from cudaward_doctor.installed import catalog, variables
from cudaward_doctor.installed.names import numbers
from cudaward_doctor.installed.places import OVERRIDE, glob
from cudaward_doctor.installed.search import Miss
from cudaward_doctor.installed.surroundings import read_text
from cudaward_doctor.prose import ABSENT, CANNOT, FIND, IS, MISSING_WORD, A

cause = Cause(
    "library-off-path",
    "{lib} is installed, in a folder that is not searched.",
    lambda fact: search_path.add_folder(fact.host, None),
    Check(replay, "finds a copy, and tries its folder"),
    where("finds none, though the disk has one"),
)
_WSL = "/usr/lib/wsl/lib"
_OF_TORCH = ("c10", "torch", "torch_cpu", "torch_python")


@cause.rule(NotFound)
def _on_disk(fact: NotFound) -> Verdict | None:
    if not fact.search or not (found := missed(fact, Miss.OFF_PATH)):
        return None
    host, copy, file = fact.host, found.copy.path, fact.name.file
    folder, variable = host.seen(copy.parent), host.variable
    summary = f"{file} is installed in {folder}, where the loader does not look."
    proposal = search_path.reach(fact, copy)
    if not proposal.env:
        pass
    elif fact.set_too_late:
        summary = (
            f"{file} is in {folder}, which the program adds to {variable} too late: the loader "
            "reads that only as a process starts."
        )
    elif entry := _unexpanded(fact, copy.parent):
        summary = f"{variable} has {entry} as it was typed, and the loader does not expand it."
        spelled = [folder if e == entry else e for e in variables.entries(host.env, variable)]
        text = "Spell the folder out: quotes, Dockerfiles and unit files keep ~ or $ as it is."
        proposal = setting(host, text, {variable: ":".join(spelled)})
    elif folder in _configured_folders(fact.search.around.root):
        text = f"Refresh ld.so's cache, which is older than the file, or set {variable}."
        proposal = replace(proposal, text=text, commands=("sudo ldconfig",))
    return cause.verdict(fact, summary, proposal)


@cause.rule(NotFound)
def _in_a_log(fact: NotFound) -> Verdict | None:
    if fact.search:
        return None
    host, name, odds = fact.host, fact.name, Odds.POSSIBLE
    summary = f"{name.file} is installed, in a folder that the loader does not search."
    proposal, evidence = search_path.add_folder(host, None), []
    release = numbers(catalog.release_of(name) or "")
    if found := missed(fact, Miss.OFF_PATH):
        odds = Odds.LIKELY
        evidence = [found.why]
        proposal = search_path.reach(fact, found.copy.path)
    elif name.stem in _OF_TORCH and "/" not in str(fact.library) and not extension_of(fact):
        text = "Import torch first: an extension has no run path to torch's own libraries."
        odds, proposal = Odds.LIKELY, Proposal("import-order", text)
    elif name.is_driver and name.format == "elf" and host.shows("wsl"):
        summary = f"WSL keeps {name.file} in {_WSL}, where the loader did not look."
        odds, evidence = Odds.LIKELY, host.evidence("wsl")
        proposal = search_path.add_folder(host, _WSL)
    elif name.is_driver and name.version and host.shows("smi-works", "gpu-works"):
        odds = Odds.POSSIBLE if host.shows("container") else Odds.LIKELY
        evidence = host.evidence("smi-works", "gpu-works")
    elif same := [
        line for each, line in host.toolkits.items() if release and each[: len(release)] == release
    ]:
        odds, evidence = Odds.POSSIBLE if fact.nearest else Odds.LIKELY, same[:1]
        if home := re.search(r"/(usr/local|opt)/cuda-[\d.]*\d", same[0]):
            proposal = search_path.add_folder(host, f"{home[0]}/lib64")
    if not proposal.commands and catalog.wheel_releases(name) and host.system == "linux":
        inside = catalog.folder_in_wheel(name, catalog.wheel_releases(name)[0])
        proposal = proposal.adding(
            f"A toolkit has it in /usr/local/cuda/lib64, and a wheel in site-packages/{inside}."
        )
    return cause.verdict(fact, summary, proposal, odds, evidence)


def _unexpanded(fact: NotFound, folder: Path) -> str | None:
    assert fact.search
    real, env = fact.search.around.real, fact.host.env
    for entry in variables.entries(env, fact.host.variable):
        meant = Template(re.sub("^~(?=/|$)", "$HOME", entry)).safe_substitute(env)
        if meant != entry and real(meant) == real(folder):
            return entry
    return None


def _configured_folders(root: Path) -> list[str]:
    files = [*glob(root, "etc/ld.so.conf.d/*.conf"), root / "etc/ld.so.conf"]
    return [line.strip().rstrip("/") for file in files for line in read_text(file).splitlines()]


def _toolkit(fact: Observed) -> Proposal:
    text = (
        "A compiler and headers are needed, which the driver and torch's wheels lack. If there is "
        "no toolkit, install one in the major release that the framework was built for"
    )
    if fact.host.shows("windows"):
        return install(f"{text}. Set CUDA_PATH and CUDA_HOME to it, and put its bin on PATH.")
    text += (
        ": NVIDIA's, conda's cuda-toolkit, or in a container a `devel` image. Set CUDA_HOME to its "
        "folder, put its bin on PATH, and clear what the build has cached."
    )
    exports = "export CUDA_HOME=/usr/local/cuda", 'export PATH="$CUDA_HOME/bin:$PATH"'
    return Proposal("variables", text, exports)


_TOOLKIT = (
    "(nvcc|ptxas|cicc|cuda (toolkit|toolset|compiler|sdk|headers|home|path|root|installation)"
    r"|(cuda(runtime(api)?|fp16)?|cublas(v2|lt)|cusparse|cusolverdn|curand(kernel)?|cufft)\.h"
    r"|thrust/\w+\.h|cuda toolkit root dir) (\.exe|binary|compiler|executable|directory)?"
)
cause.warning(
    """
    Failed to detect a default CUDA architecture
    The CUDA compiler identification is unknown...CMake Error
    Specify CUDA_TOOLKIT_ROOT_DIR
    Your CUDA environment is invalid
    cannot find -l<cudart|cudadevrt|curand|cublas|cufft|cusparse|cusolver|nvrtc>
    """,
    prose=rf"""
    {_TOOLKIT} ({ABSENT}|is not recognized as|(environment variable)? is not set|does not exi)
    ({CANNOT} ({FIND}|invoke|launch)|error invoking) {A} (suitable version of)? {_TOOLKIT}
    {CANNOT} find cuda (\(missing|\.(?!so|dy)|$)
    no (cmake)? {_TOOLKIT} (({IS}|could be) found|in \()
    (no such file or directory|cannot open (source|include) file) [\w/.:-]{{0,60}}? {_TOOLKIT}
    """,
    keywords=rf"nvcc|ptxas|cuda.?(home|path|root|toolkit)|\bcu\w+\.lib error|not {MISSING_WORD}",
    summary="The CUDA toolkit was not found.",
    fix=_toolkit,
    otherwise="library-missing",
    only_if=shows(unless=("did-without",)),
)
cause.error(
    "libdevice <|~ but was >not found at\nCan't find libdevice directory\nMissing libdevice file",
    "The compiler cannot find CUDA's libdevice.",
    Proposal(
        "variables",
        "Point it at the folder that holds nvvm/libdevice: XLA_FLAGS=--xla_gpu_cuda_data_dir=DIR "
        "for TensorFlow and JAX, CUDA_HOME for Numba. If there is none, it comes with the toolkit, "
        "conda's cuda-nvcc and the wheel nvidia-cuda-nvcc-cu12.",
    ),
    otherwise="library-missing",
    library="libdevice.10.bc",
)
cause.state(
    "pinned-out",
    f"{{lib}} is installed, but not under {OVERRIDE}, which rules out other places.",
    lambda fact: setting(
        fact.host, f"Link cuDNN's files into that toolkit, or unset {OVERRIDE}.", {OVERRIDE: None}
    ),
)
cause.error(
    "libcuda.so cannot found",
    "Triton looks for the driver's library in ld.so's cache, which does not list it.",
    run(
        "Refresh the cache, naming the folder of libcuda.so.1 if that is an unusual one such as "
        "/usr/lib64-nvidia. Or set TRITON_LIBCUDA_PATH to that folder.",
        "sudo ldconfig",
    ),
    otherwise="driver-missing",
    library="libcuda.so",
)
