"""The library is on disk under another name."""

import os

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, replay, shows, where
from cudaward_doctor.causes._files import missed
from cudaward_doctor.facts import NotFound
from cudaward_doctor.fixes import search_path
from cudaward_doctor.fixes.proposal import Proposal
from cudaward_doctor.installed import catalog, variables
from cudaward_doctor.installed.search import Miss

_MAC_LINK = Proposal(
    "link",
    "Add the name that is asked for.",
    ("sudo ln -s libcuda.dylib /usr/local/cuda/lib/libcuda.1.dylib",),
)
cause = Cause(
    "library-misnamed",
    "{lib} is installed under another name.",
    Proposal("link", "Add a symbolic link of that name beside the installed file."),
    Check(replay, "finds it under another name"),
    where("finds none, though the disk has it under another name"),
)


@cause.rule(NotFound)
def _under_another_name(fact: NotFound) -> Verdict | None:
    host, name, search = fact.host, fact.name, fact.search
    if found := missed(fact, Miss.MISNAMED):
        copy, folder = found.copy.path, host.seen(found.copy.path.parent)
        summary = f"{name.file} is wanted, but {folder} has it only as {copy.name}."
        fixed = search and search.fixed_path
        proposal = search_path.link(host, copy, fixed or os.path.join(folder, name.file))
        if not search:
            summary = f"The program asks for {name.file}, which is on disk only as {copy.name}."
            return cause.verdict(fact, summary, proposal, Odds.LIKELY, [found.why])
        if not found.was_searched and not fixed:
            change = variables.with_entry(host.env, host.variable, folder)
            proposal = proposal.adding(f"Then add its folder to {host.variable}.", change)
        return cause.verdict(fact, summary, proposal)
    if search or name.format is None:
        return None
    if name.file == "libcuda.1.dylib":
        summary = "NVIDIA installs libcuda.1.dylib only under the name libcuda.dylib."
        return cause.verdict(fact, summary, _MAC_LINK, Odds.LIKELY)
    if name.version or name.format != "elf" or not catalog.is_of_cuda(name.file):
        return None
    summary = f"The program asks for {name.file}, which is installed only with a version."
    text = (
        f"Add a link named {name.file} beside the file that `ldconfig -p` lists, and put its "
        f"folder on {host.variable} for a program, or on LIBRARY_PATH for a linker."
    )
    if name.stem == "cuda":
        text += " A linker can use the toolkit's lib64/stubs. If none is listed, install a driver."
    is_usual = name.is_driver and not host.shows("wsl", "no-driver")
    odds = Odds.LIKELY if is_usual else Odds.POSSIBLE
    return cause.verdict(fact, summary, Proposal("link", text), odds)


cause.error(
    "DsoLoader::GetLibcudaDsoHandle\nopened CUDA library libcufft~dylib locally",
    "TensorFlow asked for libcuda.1.dylib, which NVIDIA installs only as libcuda.dylib, and "
    "crashed while saying so. cuFFT, the last library that it names, is innocent.",
    _MAC_LINK.adding(
        "The crash itself is its error message reading an unset LD_LIBRARY_PATH, so setting that "
        "variable shows the message."
    ),
    otherwise="library-missing",
    library="libcuda.1.dylib",
    only_if=lambda fact: (
        fact.host.shows("macos") and shows("crashed", unless=("driver-opened",))(fact)
    ),
)
