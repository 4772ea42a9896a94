"""Proposals that install a library. Each goes as far as the loader's finding it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import releases
from cudaward_doctor.binaries import BadBinary, read_binary
from cudaward_doctor.fixes.proposal import (
    Proposal,
    command,
    export,
    install,
    pip,
    run,
    setting,
    writing_in,
)
from cudaward_doctor.host import Host
from cudaward_doctor.installed import catalog, names, variables
from cudaward_doctor.installed.names import LibraryName, Version
from cudaward_doctor.installed.owners import Package, owner_of
from cudaward_doctor.installed.places import OVERRIDE, glob
from cudaward_doctor.installed.surroundings import prefix_of, read_text

CONDA = "conda install -c conda-forge"
CONDA_FIRST = export("LD_LIBRARY_PATH", "$CONDA_PREFIX/lib")
_SITE = "$(python -c 'import site; print(site.getsitepackages()[0])')"
CUDNN_WHEELS = {
    11: "nvidia-cudnn-cu11==8.9.*",  # 9 has dropped Kepler
    12: "nvidia-cudnn-cu12>=9.1,<9.11",  # 9.11 dropped the GPUs that CUDA 13 has dropped
    13: "nvidia-cudnn-cu13>=9.13,<10",
}
VISUAL_CPP = install(
    "Install Microsoft's latest Visual C++ Redistributable.",
    'winget install --id "Microsoft.VCRedist.2015+.x64"',
)
_ON_WINDOWS = {
    r"(msvcp|vcruntime|vcomp|concrt)\d.*": VISUAL_CPP,
    "zlibwapi": install(
        "cuDNN 8 needs zlibwapi.dll and lacks it: put a 64-bit one on PATH, as conda does.",
        f"{CONDA} libzlib-wapi",
    ),
}
_HOMEBREW = re.compile(r"/(?:opt/homebrew|usr/local)/(?:opt|Cellar)/([\w@.+-]+)/")
_OLDEST_ON_CONDA_FORGE = (9, 2)
_CUDA_10 = (10, 2)  # 10.1 gives these files the same names
_KEPT_AS = ".bad"


def cuda_major(host: Host, among: Version = catalog.WHEEL_RELEASES) -> int:
    """The one that the installed packages are for, of those that the driver and the GPU run."""
    labels = [*map(str, host.packages.values()), *host.versions.values(), *host.versions]
    for prefix in host.disk.prefixes if host.disk else ():
        labels += [record.name for record in glob(prefix, "conda-meta/cuda-version-*")]
    pattern = r"(?:[-+]cu|[-+]cuda|cuda-version-|nvidia-cuda-runtime )(1[1-9])"
    in_use = Counter(int(major) for label in labels for major in re.findall(pattern, label))
    in_use.update(release[0] for release in host.toolkits)

    def runs(major: int) -> bool:
        is_dropped = () < host.capability < releases.oldest_gpu_of(major)
        return not is_dropped and not () < host.driver_cuda < (major,)

    return max(among, key=lambda major: (runs(major), in_use[major]))


def provide(host: Host, library: str, searched: Collection[Path] = ()) -> Proposal | None:
    """Installs the version that the name asks for. None if no package is known to have it."""
    name = names.parse(library)
    if name.is_private or name.is_driver:
        return None
    if (component := catalog.component_of(name)) is None:
        return _from_the_system(host, library)
    release, majors = catalog.release_of(name), catalog.wheel_releases(name)
    own = f" {name.version[0]}" if name.version and not release and component.pin else ""
    what = f"{component.title} for CUDA {release}" if release else component.title + own
    if host.system == "macos":  # NVIDIA made only installers for the Mac
        return install(
            f"Install {what} from NVIDIA's archive. That needs an NVIDIA GPU and macOS 10.13 or "
            "earlier: on any other Mac, install the package's CPU build."
        )
    if host.shows("jetson") and component.title not in ("cuSPARSELt", "NCCL", "cuTENSOR"):
        text = (
            f"A Jetson's {component.title} comes with JetPack, so use builds and images for your "
            "JetPack. Start a container with `--runtime nvidia`."
        )
        return install(text, "sudo apt-get install nvidia-jetpack")
    if majors:
        return _from_a_wheel(host, name, cuda_major(host, majors), f"Install {what}.", searched)
    if release and names.numbers(release)[0] <= 11:
        return old_toolkit(host, names.numbers(release) if "." in release else _CUDA_10)
    if (component.title, name.version[:1]) == ("cuDNN", (7,)):
        text = f"Install {what} for your CUDA, from NVIDIA's cuDNN Archive or with conda."
        return install(text, f"{CONDA} cudnn=7")
    return install(f"Install {what} from NVIDIA's archive, since no wheel has {name.file}.")


def _from_a_wheel(
    host: Host, name: LibraryName, major: int, text: str, searched: Collection[Path]
) -> Proposal:
    disk, component = host.disk, catalog.component_of(name)
    assert component
    requirement, inside = catalog.requirement_for(name, major), catalog.folder_in_wheel(name, major)
    has_conda_cuda = disk and any(glob(p, "conda-meta/cuda-version-*") for p in disk.prefixes)
    if has_conda_cuda and component.conda and major >= 12:
        pin = component.conda + "".join(re.findall(r"(=\d+)\.\*$", requirement))
        return install(text, f"{CONDA} {pin} cuda-version={major}")
    proposal = pip(text, requirement)
    if not name.version and name.format == "elf":
        proposal = proposal.adding(f"The wheel has no {name.file}: link that to its own file.")
    if disk and name.format == "elf" and (site := _site(host)):
        return reaching(host, site / inside, proposal, searched)
    if host.system == "windows":
        inside = inside.replace("/", "\\")
        return proposal.adding(f"Then add its folder, {inside} under site-packages, to PATH.")
    proposal = proposal.adding(f"Then add its folder to {host.variable}.")
    return replace(proposal, commands=(export(host.variable, f"{_SITE}/{inside}"),))


def _site(host: Host) -> Path | None:
    """Where pip would install."""
    sites = [s for s in (host.disk.sites if host.disk else ()) if s.name.endswith("-packages")]
    return max(sites, key=lambda site: prefix_of(site) is not None, default=None)


def reaching(host: Host, folder: Path, proposal: Proposal, searched: Collection[Path]) -> Proposal:
    assert host.disk
    if host.disk.real(folder) in map(
        host.disk.real, [*searched, *host.disk.folders_in(host.variable)]
    ):
        return proposal
    change = variables.with_entry(host.env, host.variable, host.seen(folder))
    return proposal.adding(f"The loader needs its folder in {host.variable}.", change)


def _from_the_system(host: Host, library: str) -> Proposal | None:
    name = names.parse(library)
    if host.system == "windows":
        return next(
            (fix for stems, fix in _ON_WINDOWS.items() if re.fullmatch(stems, name.stem)), None
        )
    package, keg = catalog.system_package_of(name), _HOMEBREW.match(library)
    is_condas = host.shows("conda") and package and package.conda
    formula = keg[1] if keg else package and not is_condas and package.brew
    if host.system == "macos" and formula:
        return install(f"Install Homebrew's {formula}.", f"brew install {formula}")
    if python := re.fullmatch(r"python(\d\.\d+)m?", name.stem):
        if host.shows("conda"):
            return Proposal("variables", "It is in the conda environment's lib.", (CONDA_FIRST,))
        package = catalog.SystemPackage("", f"libpython{python[1]}", f"python{python[1]}-libs")
    for files, retired in catalog.RETIRED.items():
        if re.fullmatch(files, name.file):
            text = f"Install {retired} in a conda environment, or upgrade the package that asks."
            return install(text, f"{CONDA} {retired}", CONDA_FIRST)
    if package is None:
        return None
    if package.conda and (host.shows("conda") or not package.debian):
        return install(f"Install conda's {package.conda}.", f"{CONDA} {package.conda}")
    if host.shows("fedora"):
        return install(f"Install {package.fedora}.", f"sudo dnf install {package.fedora}")
    elsewhere = "" if host.shows("debian") else f" On Fedora and its kin it is {package.fedora}."
    return install(
        f"Install {package.debian}.{elsewhere}", f"sudo apt-get install {package.debian}"
    )


def old_toolkit(host: Host, release: Version) -> Proposal:
    """With the cuDNN that TensorFlow needs beside it."""
    number, with_cudnn = names.dotted(release), "tensorflow" in host.in_use
    what = f"CUDA {number}" + " and its cuDNN" * with_cudnn
    if host.system == "macos" or release < _OLDEST_ON_CONDA_FORGE:
        return install(f"Install {what} from NVIDIA's CUDA Toolkit Archive.")
    text = f"Install {what} in a conda environment, or from NVIDIA's CUDA Toolkit Archive."
    cudnn = f" cudnn={7 if release < (11,) else 8}" * with_cudnn
    needs_path = host.system == "linux" and host.disk is None
    return install(text, f"{CONDA} cudatoolkit={number}{cudnn}", *[CONDA_FIRST] * needs_path)


def toolkit(host: Host) -> Proposal:
    """The newest toolkit for cudaward's worker that the driver and the GPU run."""
    driver = host.driver_cuda[0] * 1000 + sum(host.driver_cuda[1:2]) * 10
    capability = host.capability
    fitting = (r for r in releases.RELEASES if r.suits_driver(driver) and r.suits_gpu(capability))
    if (release := next(fitting, None)) is None:
        if capability < releases.RELEASES[-1].oldest_gpu:
            return setting(host, "Use a newer GPU, or the CPU.", {"CUDAWARD_DEVICE": "cpu"})
        return install("Install the newest driver that NVIDIA has for this GPU.")
    if host.env.get(OVERRIDE):
        text = f"Point {OVERRIDE} at a CUDA {release} toolkit, or unset it to search elsewhere."
        return setting(host, text, {OVERRIDE: None})
    return release_of_toolkit(host, release.version)


def release_of_toolkit(host: Host, release: Version, *more_wheels: str) -> Proposal:
    if host.system == "macos" or release[0] not in releases.WHEELS:
        return old_toolkit(host, release)
    if host.shows("jetson"):
        return install("Install JetPack's CUDA.", "sudo apt-get install nvidia-jetpack")
    text = f"Install NVIDIA's CUDA {release[0]} wheels in your program's environment."
    return pip(text, *releases.WHEELS[release[0]], *more_wheels)


def solvers(host: Host, cuda: str) -> Proposal:
    """cuSOLVER and cuFFT. The worker takes them from the place that has its cudart and cuBLAS."""
    release = names.numbers(cuda)
    proposal = release_of_toolkit(host, release, *releases.SOLVER_WHEELS.get(release[0], ()))
    if not host.env.get(OVERRIDE):
        return proposal
    return proposal.adding(f"Then unset {OVERRIDE}.", {OVERRIDE: None})


def cudnn(host: Host, cuda: str, *options: str) -> Proposal:
    """The cuDNN that cudaward's worker uses with this CUDA."""
    if (wheel := CUDNN_WHEELS.get(names.numbers(cuda)[0])) is None:
        return install(
            f"Copy cuDNN for CUDA {cuda}, from NVIDIA's cuDNN Archive or conda, into the toolkit."
        )
    text = f"Install cuDNN for CUDA {cuda} in your program's environment."
    proposal = pip(text, *options, "--no-deps", wheel)  # it asks for cuBLAS, which the toolkit has
    if not host.env.get(OVERRIDE):
        return proposal
    text = f"Then link its files into the toolkit at {OVERRIDE}, or unset that."
    return proposal.adding(text, {OVERRIDE: None})


def reinstall(host: Host, package: Package) -> Proposal:
    name, text = package.name, f"Reinstall {package.name}."
    if package.manager == "pip" and not package.version:  # the newest may need other packages
        text += " Give the command the name and the version that `pip list` shows."
        return pip(text, "--force-reinstall", name)
    if package.manager == "pip":
        pin = f"{name}=={package.version}"
        return pip(text, "--force-reinstall", "--no-deps", pin, *index_for(pin))
    pin = f"{name}={package.version}"
    words = {
        "conda": ("conda", "install", "-p", package.prefix, "--force-reinstall", pin),
        "dpkg": ("sudo", "apt-get", "install", "--reinstall", name),
        "rpm": ("sudo", "dnf", "reinstall", name),
    }
    return install(text, command(host, *words[package.manager]))


def index_for(version: str) -> tuple[str, ...]:
    """A build of PyTorch's packages with a tag, such as 2.5.1+cu124, is only on their own index."""
    tag = re.search(r"\+(cpu|cu\d+|rocm[\d.]+)$", version)
    return ("--index-url", f"https://download.pytorch.org/whl/{tag[1]}") if tag else ()


def replacement(host: Host, path: str, text: str) -> Proposal:
    """For a file that is no good, and that would win over any copy installed elsewhere."""
    if (disk := host.disk) is None:
        package = host.package_of(path)
        if package and package != "nvidia":
            return reinstall(host, Package(package, host.version_of(package), "pip"))
        found = provide(host, path)
        if package and found and found.install:
            return pip("Reinstall its wheel.", "--force-reinstall", "--no-deps", *found.install)
        return install(text)
    if owner := owner_of(path, disk):
        return reinstall(host, owner)
    return _restoration(host, disk.on_disk(path)) or displacement(host, path, text)


def displacement(host: Host, path: str, text: str) -> Proposal:
    """Installs the library, and puts it in the place of a file that no package owns."""
    name, seen = names.parse(path), host.seen(path)
    proposal = provide(host, name.file)
    if proposal is None or host.disk is None or name.format != "elf":
        return replace(proposal or install(""), text=text)
    text, site = f"{text} The old file is kept as {name.file}{_KEPT_AS}.", _site(host)
    words: tuple[str, ...] = ("mv", seen, seen + _KEPT_AS)
    if proposal.install and site:
        inside = catalog.folder_in_wheel(name, cuda_major(host, catalog.wheel_releases(name)))
        if (new := host.seen(site / inside / name.file)) == seen:
            return proposal
        words = ("ln", "-sb", "-S", _KEPT_AS, new, seen)
    step = writing_in(host, os.path.dirname(seen), *words)
    return replace(proposal, text=text, commands=(*proposal.commands, step))


def _restoration(host: Host, file: Path) -> Proposal | None:
    """Of a file that only says where the real one is."""
    kind, folder = None, host.seen(file.parent)
    with suppress(OSError):
        try:
            read_binary(file)
        except BadBinary as bad:
            kind = bad.kind
    if kind == "flat-link" and os.path.isfile(file.parent / (target := read_text(file).strip())):
        link = writing_in(host, folder, "ln", "-sf", target, host.seen(file))
        return run("Make it a link again.", link)
    if kind != "lfs-pointer":
        return None
    if any(os.path.exists(each / ".git") for each in file.parents):
        pull = command(host, "git", "-C", folder, "lfs", "pull")
        return run("Fetch the real file in its repository.", pull)
    text = "Run `git lfs pull` in the repository that it came from, and copy it again."
    return None if catalog.is_of_cuda(file.name) else run(text)
