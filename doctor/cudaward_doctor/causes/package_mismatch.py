"""A package was built for, or requires, another version of a Python package."""

import re
from collections.abc import Callable
from typing import Any

from cudaward_doctor.cause import Cause, Check, Odds, Verdict, caller_of
from cudaward_doctor.causes._files import extension_of, has_near_miss
from cudaward_doctor.facts import Fact, NotFound, Observed, Unmet, Unresolved
from cudaward_doctor.fixes import packages
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.host import Host
from cudaward_doctor.installed.frameworks import is_of_gpu_stack, package_of_module
from cudaward_doctor.prose import REFUSED_WORD

# The start of a symbol, and the package that defines it.
_BASES = (
    (r"Z\w{0,4}(3c10|2at|5torch|6caffe2)|TH|torch_|aoti_torch|\?.*@(c10|at|torch)@@", "torch"),
    (r"Z\w{0,4}(10tensorflow|3tsl|4absl)", "tensorflow"),
    (r"iJIT", "mkl"),
)


def _summary(host: Host, package: str | None, base: str, specifier: str = "") -> str:
    who = host.named(package) if package else "A package"
    have = f"{host.version_of(base)} is" if host.version_of(base) else "another one is"
    if specifier:
        return f"{who} needs {base}{specifier}, and {have} installed."
    return (
        f"{who} was built for another {base} than the installed {host.version_of(base) or 'one'}."
    )


def _pair(fact: Fact, package: str | None, base: str, specifier: str, odds: Odds) -> Verdict:
    proposal = packages.agree(fact.host, package, base, specifier)
    summary = _summary(fact.host, package, base, specifier)
    return cause.verdict(fact, summary, proposal, odds, subject=base)


cause = Cause(
    "package-mismatch",
    lambda fact: _summary(fact.host, extension_of(fact), "torch"),
    lambda fact: packages.agree(fact.host, extension_of(fact), "torch"),
    Check("python -m pip check", "names the two packages, or they come from different indexes"),
    overrides=("symbol-missing", "library-missing"),
)
cause.when(Odds.POSSIBLE, test=lambda fact: extension_of(fact) == "dgl")  # it links to CUDA itself
cause.when(Odds.LIKELY, test=extension_of)
cause.when(Odds.RULED_OUT, test=lambda fact: True)


@cause.rule(Unmet)
def _required(fact: Unmet) -> Verdict:
    odds = Odds.CERTAIN if fact.is_sure else Odds.USUAL
    return _pair(fact, fact.package, fact.base, fact.specifier, odds)


@cause.rule(Unresolved)
def _built_against_another(fact: Unresolved) -> Verdict | None:
    host, symbol = fact.host, "".join(fact.symbols[:1]).lstrip("_")
    by_name = next((base for start, base in _BASES if re.match(start, symbol)), None)
    package, base = host.package_of(fact.user), by_name or host.package_of(fact.library)
    is_foreign = bool(fact.library and "/" in fact.library) and not host.package_of(fact.library)
    if (
        base in (None, package, "nvidia")
        or not (package or by_name)
        or (is_foreign and package == "torch")
    ):
        return None
    assert base
    if base == "mkl":
        summary = "torch was built for an MKL before 2024.1, which dropped this symbol."
        proposal = install("Go back to MKL 2024.0.", "conda install mkl=2024.0")
        return cause.verdict(fact, summary, proposal, library=fact.user, subject=base)
    specifier = _unmet(host, package, base) if base != "torch" else ""
    if base.startswith("nvidia-") and not specifier:
        # NVIDIA's wheels do not pin one another, but a framework pins them all.
        for framework in host.packages:
            if specifier := _unmet(host, framework, base):
                return _pair(fact, framework, base, specifier, Odds.CERTAIN)
        summary = f"{host.named(base)} is older than {host.named(package or '')} needs."
        proposal = pip(f"Upgrade {base}.", "--upgrade", "--no-deps", base)
        return cause.verdict(fact, summary, proposal, subject=base)
    odds = Odds.CERTAIN if by_name or not fact.is_quoted else Odds.LIKELY
    verdict = _pair(fact, package, base, specifier, odds)
    if not base.startswith("nvidia-"):  # the extension is the stale one
        verdict.library = fact.user and host.seen(fact.user)
    return verdict


@cause.rule(NotFound)
def _library_of_another_torch(fact: NotFound) -> Verdict | None:
    """These were split from libtorch, or merged into it, between releases."""
    is_torchs = re.fullmatch(r"torch_cuda_(cu|cpp)|caffe2(_gpu)?", fact.name.stem) or (
        fact.name.stem in ("torch", "torch_cpu") and extension_of(fact)
    )
    if not is_torchs or has_near_miss(fact):
        return None
    package = fact.host.package_of(fact.requester) or caller_of(fact.host, "torch")
    return _pair(fact, package, "torch", "", Odds.LIKELY)


def _unmet(host: Host, package: str | None, base: str) -> str:
    """What `package` requires of `base`, if the installed one is outside that."""
    requirements = host.packages[package].requirements if package in host.packages else []
    version = host.version_of(base)
    wanted = (each.specifier for each in requirements if each.name == base and version)
    return next((str(each) for each in wanted if not each.contains(version, True)), "")


def _package(name: str) -> str:
    """Of a module, or of a name in prose."""
    package = package_of_module(name.partition(".")[0])
    return {"pytorch": "torch", "flash-attention": "flash-attn"}.get(package, package)


def _user(host: Host, base: str, named: str = "") -> str | None:
    """By the name of its installed build, such as tensorflow-cpu, which has the requirements."""
    user = named or caller_of(host, base)
    return next((x for x in sorted(host.packages) if f"{x}-".startswith(f"{user}-")), user)


def _complaint(
    phrases: str, needs: str, by: str = "", add: Callable[..., None] = cause.error, **options: Any
) -> None:
    """A package's own words. `needs` is a requirement, and it and `by` may use their fields."""

    def parties(fact: Observed) -> tuple[Host, str | None, str, str]:
        name, specifier = re.split(r"(?=[<=>]|$)", needs.format_map(fact.fields), maxsplit=1)
        base = _package(name)
        user = _user(fact.host, base, _package(by.format_map(fact.fields)))
        return fact.host, user, base, specifier or _unmet(fact.host, user, base)

    add(phrases, lambda x: _summary(*parties(x)), lambda x: packages.agree(*parties(x)), **options)


def _parties(fact: Observed) -> tuple[Host, str | None, str]:
    base = _package(fact.fields["word"])
    return fact.host, _user(fact.host, base), base


def _is_between_packages(fact: Observed) -> bool:
    """One package asks another for a name that it lacks, and one of the two is for the GPU."""
    host, package, base = _parties(fact)
    if host.disk is None and "" not in host.in_use and is_of_gpu_stack(base):
        return True  # the traceback, or its part in the user's own code, was left out
    is_for_the_gpu = any(map(is_of_gpu_stack, (base, package or "")))
    return bool(package) and is_for_the_gpu and base.replace("-", "_").isidentifier()


def _is_from_another_release(fact: Observed) -> bool:
    """A typing error in an import is not what people report, so in a log any code's counts."""
    host, _, base = _parties(fact)
    is_reported = host.disk is None and is_of_gpu_stack(base) and host.in_use[-1:] != [base]
    return is_reported or _is_between_packages(fact)


def _for_a_name(fact: Observed) -> Proposal:
    host, package, base = _parties(fact)
    if base == "torch" and not host.disk and not packages.extends_torch(package):
        return packages.newer_torch(host, package)
    return packages.agree(host, package, base, _unmet(host, package, base))


_complaint(
    """
    operator torchvision::nms does not exist
    No such operator torchvision::
    Couldn't load custom C++ ops
    module 'torchvision' has no attribute 'extension'
    You're using torchvision=={n}, but torch=={m} is incompatible
    """,
    "torch",
    "torchvision",
)
_complaint("PyTorch and {word} <were|are> compiled with different CUDA", "torch", "{word}")
_complaint("Cannot find DGL C++ <graphbolt|sparse> library", "torch", "dgl")
_complaint("Could not load libtorchcodec", "torch", "torchcodec", cause.symptom)
_complaint(
    """
    '_OpNamespace' ~object has no attribute
    RuntimeError: <No such operator|operator ~ does not exist|Tried to instantiate class>
    """,
    "torch",
    add=cause.symptom,
)
_complaint(
    "Could not load this library: ...torchaudio\nmodule 'torchaudio' has no attribute 'lib'",
    "torch",
    "torchaudio",
    cause.symptom,
)
_complaint(
    "can't load C++/CUDA extensions. xFormers was built for\nxFormers wasn't build with CUDA",
    "torch",
    "xformers",
)
_complaint(
    """
    compiled using NumPy 1.x cannot be run in
    _ARRAY_API not found
    expected np.ndarray (got numpy.ndarray)
    Unable to convert function return value to a Python type! The signature was () -> handle
    numpy.dtype size changed, may indicate binary incompatibility. Expected 96 from C header, got 88
    compiled against ABI version 0x1000009 but this version of numpy is 0x2
    """,
    "numpy<2",
    add=cause.root,
)
_complaint(
    "was removed in the NumPy 2.0 release", "numpy<2", only_if=lambda x: caller_of(x.host, "numpy")
)
_complaint(
    "module 'numpy' has no attribute '<object|bool|int|float|str|typeDict>'<.|$>",
    "numpy<1.24",
    add=cause.warning,
    only_if=lambda fact: any(map(is_of_gpu_stack, set(fact.host.in_use) - {"numpy"})),
)
_complaint(
    """
    numpy.<core|_core>.<multiarray|umath> failed to import
    ValueError: numpy.<ndarray|dtype|ufunc> size changed, may indicate binary incompatibility
    RuntimeError: Numpy is not available
    """,
    "numpy",
    add=cause.warning,
)
_complaint("Numba needs NumPy {n} or less", "numpy=={n}.*", "numba")
_complaint("Numba needs NumPy {n} or greater", "numpy>={n}", "numba")
_complaint("Numba requires at least version {n} of llvmlite", "llvmlite=={n}", "numba")
_complaint("initialization of _internal failed without raising an exception", "numpy", "numba")
_complaint(
    """
    jaxlib version {n} is newer than and incompatible with jax version
    jaxlib is version {n}, but this version of jax requires version
    <Mismatched PJRT plugin PJRT API version|Unexpected PJRT_~ size: expected>
    versions_helpers.cc~operation gpuDeviceGetAttribute(...NOT_INITIALIZED
    """,
    "jaxlib",
    "jax",
    cause.root,
)
_complaint(
    "JAX plugin {word} version {n} is installed, but it is not compatible with the installed "
    "jaxlib",
    "jaxlib",
    "{word}",
    cause.root,
)
_complaint("JAX requires {word} version {n} or newer", "{word}>={n}", "jax")
for _name in ("torchvision", "torchaudio", "xformers", "vllm"):
    _complaint(f"{_name} ~ requires torch==~, but you have", "torch", _name, cause.symptom)
_complaint(
    """
    requires {word} <version |>>= {n}<,|;|.|> <but|Detected>
    {word} >= {n} is required but
    requires {word} <version |>{n} or <newer|later|higher|above>
    """,
    "{word}>={n}",
    add=cause.symptom,
    only_if=lambda x: (
        _package(x.fields["word"]) != "cuda-python" and is_of_gpu_stack(_parties(x)[2])
    ),
)
_complaint(
    "C function {word}.~ has wrong signature\n{word} does not export expected C "
    "<function|variable>",
    "{word}",
)
_complaint(
    "cannot import name packaging from pkg_resources\nNo module named pkg_resources",
    "setuptools<70",
    only_if=lambda fact: any(map(is_of_gpu_stack, fact.host.in_use)),
)
_complaint("cannot import name <cuda|cudart|nvrtc> from 'cuda' (", "cuda-python<13", add=cause.root)
_complaint("Descriptors <cannot|cannot not> be created directly", "protobuf<3.21")
_complaint("<incompatible|mismatched> Protobuf Gencode/Runtime ~: gencode {n}", "protobuf>={n}")
_complaint("MMCV=={n} is used but incompatible. Please install mmcv>=~, ~{m}", "mmcv<{m}")
for _phrases, _test in (
    ("cannot import name ~ from {word}\nNo module named {word}.", _is_from_another_release),
    ("^from {word} import ~ImportError: cannot import name", _is_between_packages),  # before 3.7
    ("<AttributeError|its traceback)|error>: module {word} has no attribute", _is_between_packages),
):
    cause.symptom(
        _phrases, lambda x: _summary(*_parties(x)), _for_a_name, is_guess=True, only_if=_test
    )
cause.symptom(
    keywords=r"torch|tensorflow|jax|numpy|triton|xformers|flash.att ^(?!.*cud[an]).*version "
    rf"match|requires|but.(got|found)|{REFUSED_WORD}",
    summary="Two packages are of releases that do not go together.",
    fix=install("Install the releases that the message asks for, in one pip command."),
)
cause.error(
    "fatal error: <THC|TH>/~.h: No such file\nCannot open include file: THC/",
    "The extension is written for a torch before 1.11, which had these headers.",
    install("Install the torch that it names, or a release of it for today's torch."),
)
cause.root(
    "compiled against <NumPy C-|>API version 0x~ but <this version of numpy is|the running NumPy>",
    "A package was built for a newer NumPy than the installed one.",
    pip(
        "Upgrade NumPy, within its major release if other packages need that.", "--upgrade", "numpy"
    ),
)
