"""Only another release of a library is installed than the one that a package was built for."""

import os
import re
from dataclasses import replace

from cudaward_doctor.cause import SURVEY, Cause, Check, Odds, Verdict, framework_of
from cudaward_doctor.causes._files import (
    asker_of,
    installation,
    missed,
    provider_of,
    user_of,
)
from cudaward_doctor.facts import NotFound, Observed, Unresolved, Weight
from cudaward_doctor.fixes import builds, libraries, packages
from cudaward_doctor.fixes.proposal import Proposal, install, pip
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.names import Version, dotted, numbers
from cudaward_doctor.installed.search import Miss
from cudaward_doctor.prose import BUILT, LIBRARY, REFUSED_WORD, VERSION

_CALLED_BY_NVCC = re.compile(r"_*cuda((Pop|Push)CallConfiguration|RegisterFatBinaryEnd|SetupArg)")
_REBUILD = install(
    "Install the toolkit of the framework's own CUDA, with a gcc that it takes. Put it in "
    "CUDA_HOME and first on PATH. Then delete the extension's build folder, and build it again."
)


def _usual_fix(fact: Observed) -> Proposal:
    what, package = fact.name.file or "CUDA and cuDNN", framework_of(fact)
    return (package != "torch" and builds.own_libraries(fact.host, package)) or install(
        f"Install the release of {what} that {package or 'the package'} was built for, or take the "
        f"other one's folder off {fact.host.variable}."
    )


cause = Cause(
    "version-mismatch",
    "Another release of {lib} is installed than the one that the package was built for.",
    _usual_fix,
    Check(SURVEY, "lists only other versions"),
    Check('where.exe "cudart64_*.dll" "cudnn64_*.dll"', "lists only other versions"),
    overrides=("symbol-missing", "package-mismatch"),
)


@cause.rule(NotFound)
def _only_another(fact: NotFound) -> Verdict | None:
    host, name, found = fact.host, fact.name, missed(fact, Miss.VERSION)
    if name.is_driver or not (
        found or (not fact.search and name.version and catalog.component_of(name))
    ):
        return None
    wanted, asker = catalog.release_of(name), asker_of(fact)
    who = asker or os.path.basename(fact.requester or "") or "The program"
    have = catalog.release_of(found.copy.identity) if found else None
    odds, evidence = Odds.CERTAIN if fact.search else Odds.UNLIKELY, []
    if found and not fact.search:
        odds, evidence = Odds.LIKELY, [found.why]
    elif not fact.search and name.stem == "cudart" and packages.extends_torch(asker):
        # torch is imported first, and would have loaded this runtime if it were its own.
        odds, have = Odds.LIKELY, None
    elif not fact.search and wanted:
        shown = host.toolkits or (
            {host.driver_cuda: ""} if () < host.driver_cuda < numbers(wanted) else {}
        )
        if shown and all(each[: wanted.count(".") + 1] != numbers(wanted) for each in shown):
            odds = Odds.LIKELY
            have = dotted(next(iter(shown)))
            evidence = [*filter(None, shown.values())][:1]
    if wanted and have and wanted != have:
        summary = (
            f"{who} was built for CUDA {wanted} and needs {name.file}, but CUDA {have} is "
            "installed."
        )
    else:
        other = f"version {found.copy.version}" if found else "another version"
        summary = f"{who} needs {name.file}, but {other} is installed."
    weight = Weight.ROOT if fact.search and fact.weight is Weight.ERROR else fact.weight
    proposal = _either(fact, asker, numbers(wanted or ""), numbers(have or ""))
    return cause.verdict(fact, summary, proposal, odds, evidence, weight=weight)


def _either(fact: NotFound, asker: str | None, wanted: Version, have: Version) -> Proposal:
    """The package's build for the CUDA that is here, or the library that it asks for."""
    host, found = fact.host, missed(fact, Miss.VERSION)
    library = installation(fact) or install(f"Install {fact.name.file} beside the other.")
    torch = re.search(r"\+cu(\d\d)", host.version_of("torch"))
    is_torchs = int(torch[1]) in wanted[:1] if torch else bool(fact.search)
    if wanted and not is_torchs and packages.extends_torch(asker):
        text = (
            f"Install the build of {asker} for torch's CUDA, or torch's build for CUDA {wanted[0]}."
        )
        if asker in ("torchvision", "torchaudio") or (fact.search and asker != "vllm"):
            return packages.agree(host, asker, "torch")
        return library.after(f"{text} Keep their releases. Or else:")
    other = builds.build_for(host, asker, have[0]) if have and wanted else None
    cannot_run = () < host.driver_cuda < wanted[:1]
    # A newer runtime's wheel is a smaller change than an older build.
    if other and (have > wanted or cannot_run) and asker not in ("torch", "jax"):
        if found and fact.search:
            other = libraries.reaching(host, found.copy.path.parent, other, fact.search.searched)
        return replace(other, otherwise=library)
    build = f"a build of {asker or 'the package'} for " + (
        f"CUDA {dotted(have)}" if have else "what is here"
    )
    if cannot_run:
        return other or install(f"Install {build}: the driver cannot run CUDA {wanted[0]}.")
    return library.adding(f"Or install {build}. A link under the old name does not work.")


@cause.rule(Unresolved)
def _under_a_false_name(fact: Unresolved) -> Verdict | None:
    path, actual = provider_of(fact), names.parse(fact.soname or "")
    if path and fact.name.version and actual.version and fact.name.version[0] != actual.version[0]:
        summary = f"{path} is really {actual.file}: a link or a new name does not make it do."
        text = f"Put the real {fact.name.file} in its place."
        return cause.verdict(fact, summary, libraries.displacement(fact.host, path, text))
    if fact.is_quoted and fact.name.file in fact.versions and catalog.is_of_cuda(fact.name.file):
        summary = f"{path} is a link to another release, which does not make it do."
        text = f"Install the real {fact.name.file}, and take the link out of its way."
        proposal = libraries.displacement(fact.host, fact.name.file, text)
        return cause.verdict(fact, summary, proposal, Odds.LIKELY)
    if fact.is_quoted and any(map(_CALLED_BY_NVCC.match, fact.symbols)):
        summary = f"{user_of(fact)} was compiled by another nvcc than the loaded runtime's."
        return cause.verdict(fact, summary, _REBUILD, Odds.LIKELY, library=path)
    if path and fact.versions and fact.host.system == "macos":
        summary = f"{path} is an older release than {user_of(fact)} was linked to."
        return cause.verdict(fact, summary, install(f"Install a newer {fact.name.file}."))
    return None


def _toolkit_for_torch(fact: Observed) -> Proposal:
    text = "Install the toolkit of torch's CUDA, and point CUDA_HOME at it."
    torch = (
        builds.build_for(fact.host, "torch", numbers(fact.fields["n"])[0])
        if "n" in fact.fields
        else None
    )
    return torch.adding(f"Or else: {text}") if torch else install(text)


def _cudnn_for_cuda(fact: Observed) -> Proposal:
    owner = fact.host.package_of(fact.library) if os.path.isabs(fact.library or "") else None
    replaced = (owner,) if owner else ()  # the wheels for two CUDAs have the same files
    return replace(libraries.cudnn(fact.host, fact.fields["cuda"]), uninstall=replaced)


def _reinstall_owner(fact: Observed) -> Proposal:
    text = "Install its package again, with this interpreter."
    return replace(libraries.replacement(fact.host, fact.library or "", text), text=text)


def _newer_cudnn(fact: Observed) -> Proposal:
    host, wanted = fact.host, numbers(fact.fields["m"])
    if wanted[0] >= 1000:  # an old TensorFlow writes 7.1.2 as 7102
        wanted = divmod(wanted[0] // 100, 10)
    text = (
        f"Install cuDNN {dotted(wanted)}, or a later one of that major, and take any other "
        f"one's folder off {host.variable}."
    )
    if wanted < (8, 5) or not host.shows("linux"):  # no wheel has it, or the framework takes none
        return install(text)
    wheel = f"nvidia-cudnn-cu{libraries.cuda_major(host, (12, 11))}"
    return pip(text, f"{wheel}>={dotted(wanted[:2])},<{wanted[0] + 1}")


def _mismatch(name: str) -> str:
    return f"""
        {name} (runtime|library|toolkit)? versions? (mismatch(?!es)|incompatib|(does|do) not match)
        {name} compiled .{{0,30}} versions? mismatch
        (incompatible|mismatched|wrong|unsupported) (version of)? {name} (version|library)
        {BUILT} (with|against|for) {name} {VERSION} ,? but (?!loaded|is (now )?running with)
    """


cause.root(
    """
    Loaded runtime CuDNN library: {n} but source was compiled with: {m}
    Loaded runtime CuDNN library: {n} (compatibility version ~) but source was compiled with {m}
    """,
    "The cuDNN that was loaded is {n}, and the framework was built against {m}.",
    _newer_cudnn,
    otherwise="library-shadowed",
    library="libcudnn",
)
cause.root(
    "Mixed dnn version. The header is version",
    "The cuDNN that was loaded is not the release that the framework was built against.",
    otherwise="library-shadowed",
    library="libcudnn",
)
for _name in ("CUDA", "cuBLAS", "cuDNN", "cuFFT", "cuPTI", "cuSOLVER", "cuSPARSE"):
    cause.error(
        f"Found {_name} version {{n}}, but JAX was built against\nOutdated {_name} installation "
        "found",
        f"The {_name} that was loaded is older than the one that JAX was built against.",
        otherwise="library-shadowed",
        library="libcudart" if _name == "CUDA" else f"lib{_name.lower()}",
        package="jax",
    )
cause.error(
    """
    nvcc fatal: Value '<c++14|c++17|c++20|native>' is not defined for option
    nvcc fatal: Unknown option '<-|--><generate-dependencies-with-compile|threads|compress-mode>
    is only supported on CUDA {n} and above
    NVVM_ERROR_IR_VERSION_MISMATCH
    """,
    "The toolkit that compiles the code is not the release that the package needs.",
    install(
        "Install a newer toolkit, of the framework's own CUDA. Put it in CUDA_HOME and first on "
        "PATH, ahead of the distribution's /usr/bin/nvcc. Or use an older release of the package."
    ),
    keywords=r"cuda|nvcc requir|need \d\sor\s(higher|later|newer|above)|(>=|least)[\sa-z]*\d",
    otherwise="driver-too-old",
)
cause.symptom(
    """
    Error <building extension|compiling objects for extension>
    object has no attribute 'ds_opt_adam'
    Setting up <PyTorch|TensorFlow> plugin ~Failed!
    nvcc<|.exe>' failed with exit <code|status>
    """,
    "An extension did not compile, most often because the toolkit does not suit the framework.",
    _REBUILD.after("The compiler's first error, further up, says more."),
    otherwise="library-missing compiler-unsupported",
)
cause.error(
    "may need newer version of nvJitLink library\nnvJitLink~ERROR_INCORRECT_INPUT_TYPE",
    "The nvJitLink that was loaded is older than the compiler whose output it must link.",
    otherwise="library-shadowed",
    library="libnvJitLink",
)
cause.error(
    """
    The detected CUDA version ({n}) mismatches the version that was used to compile
    Installed CUDA version {n} does not match the version torch was compiled with
    being compiled with a version of Cuda that does not match
    """,
    "The toolkit that compiles the extension is of another CUDA than torch was built for.",
    _toolkit_for_torch,
)
cause.error(
    """
    Version tag does not match...Serialized Engine Version
    engine plan file is <not compatible with this version of|generated on an incompatible device>
    Serialization assertion ~ failed.<Magic tag|Version tag> does not match
    """,
    "The engine was built by another TensorRT, or for another GPU.",
    "Build the engine again with this TensorRT, on this GPU.",
    otherwise="library-shadowed",
)
cause.symptom(
    "DNN library <initialization failed|is not found>",
    "cuDNN would not start. Most often it is not the release that the framework was built for.",
    otherwise="out-of-memory driver-too-old",
    library="libcudnn",
)
cause.warning(
    "XLA requires ptxas version\nYou are using ptxas {n}, <but ~ requires|which is older than>",
    "The ptxas that was found is older than the framework needs.",
    pip(
        "Install a newer one, and take older toolkits off PATH.",
        "--upgrade",
        "nvidia-cuda-nvcc-cu12",
    ),
)
cause.warning(prose=_mismatch(LIBRARY), otherwise="library-shadowed")
cause.warning(
    prose=_mismatch("cuda"),
    keywords=rf"cuda|cudnn|nvcc|nccl|tensorrt version|release match|differ|expect|{REFUSED_WORD}",
    summary="Two parts of the program were built for different CUDA releases.",
    fix=install("Install builds of both, and a toolkit if one is compiled here, for one CUDA."),
    otherwise="library-shadowed",
)
cause.state(
    "unknown-toolkit",
    "The toolkit found is CUDA {cuda}, and cudaward needs {needed}.",
    lambda fact: libraries.toolkit(fact.host),
)
cause.state("other-cudnn", "{path} {reason}.", _cudnn_for_cuda)
cause.state("other-python", "{lib} is built for another Python than {python}.", _reinstall_owner)
cause.root(
    "ptxas /...Unsupported .version {n}; current version is {m}",
    "The ptxas that was run reads PTX up to {m}, and was given {n}: it is from an older CUDA.",
    install(
        "Take the older toolkit's bin folder off PATH, and unset CUDA_HOME and TRITON_PTXAS_PATH "
        "if they name it. Or upgrade that toolkit, or the nvidia-cuda-nvcc wheel that has ptxas."
    ),
)
