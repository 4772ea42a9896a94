"""Proposals that make two Python packages agree, by the smaller change."""

from __future__ import annotations

import re
from dataclasses import replace

from cudaward_doctor.fixes.builds import torch_build, torch_tag
from cudaward_doctor.fixes.libraries import index_for
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.host import Host
from cudaward_doctor.installed import names

_PINS_TORCH = "vllm|sglang|sgl-kernel|torchtext|torchdata|autoawq.*"
# These build from source, and this is how to get one that suits the installed torch.
_COMPILED_HERE = {
    "flash-attn": "It fetches a wheel unless FLASH_ATTENTION_FORCE_BUILD=TRUE is set.",
    "torch-(scatter|sparse|cluster|spline-conv)": "Wheels for each torch are at data.pyg.org/whl.",
    "mmcv(-full)?": "`mim install` picks one.",
    "mamba-ssm|causal-conv1d|deepspeed|transformer-engine.*|sageattention|natten|exllamav2": "",
}
_LAST_PYTHON_WITH_NUMPY_1 = (3, 12)


def agree(host: Host, package: str | None, base: str, specifier: str = "") -> Proposal:
    """`package` wants a `base` within `specifier`, or else one that is not known."""
    if base == "torch":
        return _with_torch(host, package, specifier)
    if base == "jaxlib" or (base, package) == ("jax", "jaxlib"):
        return _jax(host, package)
    if package == "torch" and base == "triton":
        return pip("Let pip put back the triton that torch pins.", "torch")
    newer = package and pip(
        f"Upgrade {package} to a release for this {base}.", "--upgrade", package
    )
    if not specifier and base == "tensorflow" and (package or "").startswith("tensorflow-"):
        return pip(f"Install {package} and {base} in one release.", "--upgrade", str(package), base)
    has_numpy_1 = host.python <= _LAST_PYTHON_WITH_NUMPY_1
    if not specifier and base == "numpy" and has_numpy_1 and not host.disk:
        text = "Install the last NumPy 1, which serves most builds. Or upgrade the package."
        return pip(text, "--upgrade", "numpy<2")
    if not specifier and newer:
        return newer.adding(f"If it is current, install the {base} that it was made for.")
    if not specifier:
        return install(f"Install the release of {base} that the program was written for.")
    if base.startswith("nvidia-"):
        return pip(f"Install the {base} that {package} needs.", "--no-deps", base + specifier)
    text = f"Install {base}{specifier}, which {package or 'that package'} needs."
    older = pip(text, base + specifier)
    has_no_wheel = (base, specifier) == ("numpy", "<2") and not has_numpy_1
    if newer and (has_no_wheel or _is_held(host, base, specifier, package)):
        return newer if has_no_wheel else replace(newer, otherwise=older)
    if newer and "<" in specifier:
        return replace(older.adding(f"Or upgrade {package}."), otherwise=newer)
    return older


def _is_held(host: Host, base: str, specifier: str, package: str | None) -> bool:
    """Whether another installed package forbids every version under the specifier's bound."""
    bound = re.search(r"<=?([\d.]+)", specifier)
    floors = (
        names.numbers(each.version)
        for other in host.packages.values()
        if other.name != package
        for requirement in other.requirements
        if requirement.name == base
        for each in requirement.specifier
        if each.operator in (">=", "==", "~=")
    )
    return bound is not None and any(floor >= names.numbers(bound[1]) for floor in floors)


def extends_torch(package: str | None) -> bool:
    """Whether it is compiled against one release of torch."""
    others = r"torch(vision|audio|codec)|xformers|detectron2|pytorch3d|dgl|nunchaku|apex|kaolin"
    return any(re.fullmatch(kind, package or "") for kind in (others, _PINS_TORCH, *_COMPILED_HERE))


def newer_torch(host: Host, package: str | None) -> Proposal:
    """For Python code that asks torch for a name that it lacks."""
    who = package or "the program"
    text = (
        f"Upgrade torch, which is most often older than {who} needs. If it has dropped the name "
        f"instead, upgrade {who}, or install the torch that it was written for."
    )
    is_plain = host.shows("macos", "jetson", "arm")
    return install(text) if is_plain else torch_build(host, torch_tag(host), text)


def companion_of(package: str | None, torch: str) -> str | None:
    """The release of torchvision or torchaudio that was built for this torch."""
    if not (found := re.fullmatch(r"([12])\.(\d+)\.(\d+)(\+[\w.]+)?", torch)):
        return None  # a nightly, or a vendor's build
    major, minor, patch = map(int, found.groups()[:3])
    if package == "torchvision":
        patch += (major, minor) in ((2, 0), (1, 10), (1, 7))
        return f"0.{minor + (15 if major == 2 else 1)}.{patch}"
    if package == "torchaudio" and (major, minor) <= (2, 11):  # its last release serves later ones
        patch += (major, minor) == (2, 0)
        return f"{2 if major == 2 else 0}.{minor}.{patch}"
    return None


def _with_torch(host: Host, package: str | None, specifier: str) -> Proposal:
    """torch stays as it is where it can: it is large, and its build suits the driver."""
    torch = host.version_of("torch")
    what = host.named("torch") if torch else "this torch"
    installed = host.packages.get("torch")
    # The default index has one CUDA build of each release, and the metadata then has no tag.
    index = index_for(installed.version if installed else torch)
    keep = (f"torch=={torch.partition('+')[0]}",) if torch else ()
    text = f"Install the {package} that was built for {what}."
    if release := companion_of(package, torch):
        return pip(text, "--force-reinstall", "--no-deps", f"{package}=={release}", *index)
    if package in ("torchvision", "torchaudio"):
        text = f"Install torch and {package} together, from one index, so that they match."
        together = torch_build(replace(host, in_use=[package]), torch_tag(host), text)
        return pip(text, "--upgrade", "torch", package) if host.shows("macos") else together
    if package == "xformers":
        text += " Each release of it is for one torch, and pip picks it."
        if not torch:
            text += " Add torch==YOUR_VERSION to the command, and that build's --index-url."
        index = index if names.numbers(torch) >= (2, 1) else ()  # PyTorch's has no older xformers
        return pip(text, "--upgrade", *["--force-reinstall"] * bool(index), package, *keep, *index)
    if package and re.fullmatch(_PINS_TORCH, package):
        pin = f"{package}=={version}" if (version := host.version_of(package)) else package
        text = f"{package} is built for one release of torch. Let pip install that one for it."
        return pip(text, pin, *(f"torch{specifier}",) * bool(specifier))
    for kind, hint in _COMPILED_HERE.items():
        if package and re.fullmatch(kind, package):
            text = (
                f"Build {package} again for {what}, past pip's cache. A ready-made wheel must "
                "match torch's version, its CUDA and its C++ ABI."
            )
            options = ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation")
            text += " Name its version to keep that." * (not host.disk)
            return pip(text, *options, package).adding(hint)
    if specifier:
        if host.shows("windows") and not host.disk:  # the default index has no CUDA build
            index = index or index_for(f"+{torch_tag(host)}")
        newer = pip(f"Install a {package} that takes {what}.", "--upgrade", str(package), *keep)
        older = pip(
            f"Install torch{specifier}, which {package} needs.", f"torch{specifier}", *index
        )
        return replace(newer, otherwise=older) if "<" in specifier or "==" in specifier else older
    return install(
        f"Install the release of {package or 'the extension'} that was made for {what}, or the "
        "torch that it was made for. If you built it, delete its build folder, build it again, and "
        "import torch before it."
    )


def _jax(host: Host, package: str | None) -> Proposal:
    """jax pins jaxlib, and its extra pins the plugins."""
    plugins = " ".join([*host.packages, *host.versions, package or ""])
    plugin = re.search(r"jax.cuda(\d\d)", plugins)
    wanted = f"jax[cuda{plugin[1]}]" if plugin else "jax"
    text = "Install jax, jaxlib and any CUDA plugin together, in one release."
    if version := host.disk and host.version_of("jax"):
        return pip(text, f"{wanted}=={version}")
    extra = "" if plugin else " For a GPU, name it as jax[cuda12]."
    return pip(text + extra, "--upgrade", wanted, "jaxlib")
