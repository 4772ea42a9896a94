"""Why a library or a symbol was not found, judged by its name and by the rest of the log."""

from __future__ import annotations

import re
import shlex

from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.names import LibraryName
from cudaward_doctor.logs.clue import Clue
from cudaward_doctor.logs.phrases import Hit, is_library
from cudaward_doctor.logs.reading import Reading
from cudaward_doctor.logs.rules.rule import Weight

# Frameworks look for these and do without them.
_OPTIONAL = re.compile(
    r"nvinfer.*|nvonnxparser|nccl-.*|cupti|cufile.*|ibverbs|mlx5|gdrapi|tpu|hdfs|nvtoolsext"
    r"|amdhip.*|rocm.*|rocblas|hip.*|aio|memkind|nvidia-(?!ml).*|cudadebugger|ffmpeg.*|av\w+"
)
_ASIDE = re.compile(r"\b(warn|info|debug|skip|ignor|dlerror)|^[IW]\b", re.I)
_PACKAGE = re.compile(r"-packages[/\\](\w+)")

_KEEP_VARIABLE = (
    "sudo, cron and systemd do not pass the variable on. Run without them, or list the folder in "
    "a file under /etc/ld.so.conf.d and run `sudo ldconfig`."
)

# A symbol's start, the library that should define it, and the causes of its absence.
_MIXED = "library-shadowed symbol-missing version-mismatch"
_PROVIDERS = (
    (r"cu[A-Z]", "libcuda.so.1", "driver-too-old symbol-missing driver-stub"),
    (r"nvml[A-Z]", "libnvidia-ml.so.1", "driver-too-old symbol-missing driver-stub"),
    (r"nvJitLink", "libnvJitLink", _MIXED),
    (r"nccl[A-Z]", "libnccl.so.2", _MIXED),
    (r"cublasLt", "libcublasLt", _MIXED),
    (r"cublas[A-Z]", "libcublas", _MIXED),
    (r"cudnn[A-Z]|ZN\d+cudnn", "libcudnn", _MIXED),
    (r"cusparse[A-Z]", "libcusparse", _MIXED),
    (r"cupti[A-Z]", "libcupti", _MIXED),
    (r"cuda[A-Z]", "libcudart", _MIXED),
)
# A symbol's start, and what an extension that needs it was built against.
_BUILT_AGAINST = (
    (r"Z\w{0,4}(3c10|2at|5torch|6caffe2)|TH", "PyTorch"),
    (r"Z\w{0,4}(10tensorflow|3tsl|4absl)", "TensorFlow"),
    (r"Py", "Python"),
    (r"iJIT", "MKL (2024.1 dropped this symbol)"),
)


def not_found(path: str, hit: Hit, weight: Weight, reading: Reading) -> Clue | None:
    name = names.parse(path)
    for victim in reading.facts["victim"]:
        wanted, lacking = (names.parse(victim.fields.get(key, "")).file for key in ("by", "lib"))
        if wanted == name.file != lacking:
            return None
    if name.file in _files(reading, "tolerated") or "=> not found" in hit.line:
        weight = Weight.WARNING
    if name.file in _files(reading, "fatal"):
        weight = Weight.ERROR
    elif _opened_later(name, hit, reading):
        return None
    elif _OPTIONAL.fullmatch(name.stem):
        is_aside = weight <= Weight.WARNING or _ASIDE.search(hit.line)
        if is_aside or reading.holds("gpu-works"):
            return None
    causes = ["library-missing", "library-off-path"]
    clue = Clue(causes, weight, hit.position, [hit.line], path)
    component = catalog.component_of(name)
    if component and name.version:
        causes.append("version-mismatch")
    elif component and name.format:
        causes.append("library-misnamed")
    if path.startswith("@rpath"):
        causes.insert(2, "broken-rpath")
    if name.format == "mach-o":
        causes.append("env-stripped")
    _add_install_command(clue, name)
    if name.is_driver:
        _of_driver(clue, name, reading)
    else:
        _by_release(clue, name, reading)
    _by_other_files(clue, name, reading)
    _by_search(clue, name, reading)
    return clue


def _files(reading: Reading, fact: str) -> set[str]:
    return {names.parse(path).file for path in reading.values(fact, "lib")}


def _opened_later(name: LibraryName, failure: Hit, reading: Reading) -> bool:
    """A program that tries several spellings fails harmlessly until one works."""
    return any(
        hit.position > failure.position and names.parse(hit.fields["lib"]).stem == name.stem
        for hit in reading.facts["opened"]
    )


def _add_install_command(clue: Clue, name: LibraryName) -> None:
    component, release = catalog.component_of(name), catalog.release_of(name)
    if component is None:
        return
    wanted = f"{component.title} for CUDA {release}" if release else component.title
    commands: tuple[str, ...] = ()
    if name.format == "mach-o":
        text = f"Install {wanted}. On a Mac with no NVIDIA GPU, install the CPU build instead."
    else:
        text = f"Install {wanted}, or a build of the package for the CUDA that you have."
        if release and names.numbers(release)[0] in catalog.WHEEL_RELEASES:
            wheel = catalog.wheel_of(component, int(release))
            commands = (shlex.join(["python", "-m", "pip", "install", wheel]),)
        elif release:
            commands = (shlex.join(["conda", "install", f"cudatoolkit={release}"]),)
    clue.fixes["library-missing"] = clue.fixes["version-mismatch"] = text, commands


def _of_driver(clue: Clue, name: LibraryName, reading: Reading) -> None:
    clue.causes = ["driver-missing", "library-off-path"]
    if clue.weight > Weight.SYMPTOM and not reading.holds("gpu-works"):  # all else needs it
        clue.weight = Weight(min(clue.weight + 1, Weight.ROOT))
    clue.summaries["driver-missing"] = f"{name.file}, part of the NVIDIA driver, was not found."
    if name.file == "libcuda.1.dylib":
        summary = "NVIDIA installs libcuda.1.dylib only under the name libcuda.dylib."
        clue.lead("library-misnamed", summary=summary)
        link = "sudo ln -s libcuda.dylib /usr/local/cuda/lib/libcuda.1.dylib"
        clue.fixes["library-misnamed"] = "Add the name that is asked for.", (link,)
    elif name.format == "elf" and not name.version:
        summary = f"The driver is installed as {name.file}.1, and the program asks for {name.file}."
        clue.lead("library-misnamed", summary=summary)
    if name.format == "elf" and reading.holds("wsl"):
        summary = f"WSL keeps {name.file} in /usr/lib/wsl/lib, where the loader did not look."
        clue.lead("library-off-path", *reading.lines("wsl"), summary=summary)
        export = "export LD_LIBRARY_PATH=/usr/lib/wsl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        clue.fixes["library-off-path"] = "Add that folder to the search path.", (export,)
    elif reading.holds("smi-works") and name.version:
        clue.lead("library-off-path", *reading.lines("smi-works"))


def _by_release(clue: Clue, name: LibraryName, reading: Reading) -> None:
    release, toolkits = catalog.release_of(name), list(reading.facts["toolkit"])
    if not release or not toolkits:
        return
    wanted = names.numbers(release)
    same = [hit for hit in toolkits if names.numbers(hit.fields["n"])[: len(wanted)] == wanted]
    if same:
        clue.lead("library-off-path", same[0].line)
        clue.causes.sort(key="version-mismatch".__eq__)
    else:
        summary = (
            f"The package was built for CUDA {release} and needs {name.file}, "
            f"but the log shows CUDA {toolkits[0].fields['n']}."
        )
        clue.lead("version-mismatch", toolkits[0].line, summary=summary)


def _by_other_files(clue: Clue, name: LibraryName, reading: Reading) -> None:
    """What `ls`, `find`, `ldconfig -p` or a successful load shows to be on disk."""
    copies = [
        (copy, hit)
        for hit in reading.facts["file"]
        if (copy := names.parse(hit.fields["file"])).stem == name.stem
    ]
    listed = {hit.fields["file"]: hit.line for hit in reading.facts["listed"]}
    failing = {
        names.parse(hit.fields.get("lib", "")).file
        for hits in reading.sightings.values()
        for hit in hits
    }
    others = [(copy, hit) for copy, hit in copies if copy.file not in failing]
    if name.file in listed:
        summary = f"{name.file} is on disk, in a folder that the loader does not search."
        clue.lead("library-off-path", listed[name.file], summary=summary)
        return
    for copy, hit in sorted(others, key=lambda pair: not pair[0].version):
        depth = min(len(copy.version), len(name.version))
        if copy.version[:depth] != name.version[:depth]:
            summary = f"The package needs {name.file}, but the log shows {copy.file}."
            clue.lead("version-mismatch", hit.line, summary=summary)
            return
        if copy.file in listed:
            summary = f"The program asks for {name.file}, which is on disk only as {copy.file}."
            clue.lead("library-misnamed", hit.line, summary=summary)
            return


def _by_search(clue: Clue, name: LibraryName, reading: Reading) -> None:
    """Whether the loader was kept from looking in the right place."""
    if name.is_driver or clue.causes[0] in ("version-mismatch", "library-misnamed"):
        return
    for facts, cause in (
        ("bad-rpath", "broken-rpath"),
        ("search-variable protected-launcher mac", "env-stripped"),
        ("search-variable sudo", "env-stripped"),
        ("restricted", "env-stripped"),
    ):
        if reading.holds(facts):
            clue.lead(cause, *reading.lines(facts.removesuffix(" mac")))
    if "env-stripped" in clue.causes and name.format == "elf":
        clue.fixes["env-stripped"] = _KEEP_VARIABLE, ()


def unresolved(hit: Hit, weight: Weight, reading: Reading) -> Clue:
    symbol = hit.fields.get("word", "").lstrip("_")
    requesters = [hit.fields.get("by", ""), *reading.values("requester", "by")[::-1]]
    requester = next(filter(is_library, requesters), None)
    provider = hit.fields["lib"] if is_library(hit.fields.get("lib", "")) else None
    who = names.parse(requester).file if requester else "A library"
    clue = Clue(_MIXED.split(), weight, hit.position, [hit.line], provider)
    known = next((row for row in _PROVIDERS if re.match(row[0], symbol)), None)
    if known:
        clue.library, clue.causes = provider or known[1], known[2].split()
    if provider and reading.trace:
        clue.library = reading.trace.loaded.get(names.parse(provider).file, provider)
    if provider and provider.startswith(("/usr/lib/lib", "/System/")) and reading.holds("mac"):
        clue.causes = ["system-too-old", "symbol-missing"]
    elif provider and requester and requester.startswith(("/System/", "/usr/lib/lib")):
        clue.lead("library-shadowed")
    elif provider and requester and _PACKAGE.search(provider) and not known:
        clue.lead("symbol-missing")
        if _PACKAGE.findall(provider) != _PACKAGE.findall(requester):  # the add-on is the stale one
            clue.library = requester
            clue.summaries["symbol-missing"] = (
                f"{who} was built against another release of {names.parse(provider).file}."
            )
    elif clue.library:
        clue.summaries["library-shadowed"] = (
            f"{who} needs a symbol that the loaded {names.parse(clue.library).file} lacks, so a "
            "copy from another release came first on the search path."
        )
    else:
        clue.library, clue.causes = requester, ["symbol-missing", "library-shadowed"]
        clue.summaries["symbol-missing"] = f"{who} needs a symbol that no loaded library has."
    base = next((base for start, base in _BUILT_AGAINST if re.match(start, symbol)), None)
    if base and clue.causes[0] == "symbol-missing":
        clue.library = requester
        clue.summaries["symbol-missing"] = f"{who} was built against another {base}."
        clue.fixes["symbol-missing"] = f"Install a build of it for this {base}, or rebuild it.", ()
    return clue
