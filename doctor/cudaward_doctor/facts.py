"""What the sources find, and the causes read. A fact says what happened, and never why."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Literal, NamedTuple

from cudaward_doctor.host import Host
from cudaward_doctor.installed import names
from cudaward_doctor.installed.names import LibraryName, Version

if TYPE_CHECKING:
    from cudaward_doctor.installed.builds import Framework
    from cudaward_doctor.installed.compilers import Compiler
    from cudaward_doctor.installed.distributions import Distribution
    from cudaward_doctor.installed.search import PassedOver, Search


class Basis(IntEnum):
    """How a fact is known, the surest first."""

    WATCHED = auto()  # in the failing process
    PROBED = auto()  # by a call of our own
    PREDICTED = auto()  # from files
    QUOTED = auto()  # from a program's words


class Weight(IntEnum):
    """How a fact bears on the failure, the most first."""

    ROOT = auto()  # other errors follow from it
    ERROR = auto()
    SUSPECT = auto()  # it would explain a failure that nothing else does
    ENDING = auto()  # a crash, which a mere warning does not explain
    WARNING = auto()  # the program went on
    SYMPTOM = auto()  # it has many causes, and any other fact explains it
    BACKGROUND = auto()  # true of the machine, whatever the program does


class Module(NamedTuple):
    name: str
    folder: str = ""  # the entry of sys.path that has it, if that is known


# How a file came to be the one that was loaded.
Route = Literal["search-path", "preload", "run-path", "earlier-load", "default"]

# The signs that a source other than a log's text can see.
SignName = Literal[
    "architecture", "corrupt", "unreadable", "not-a-library", "executable-stack", "static-tls",
    "no-dlopen", "noexec", "unmappable", "unsigned", "instructions", "newer-system",
    "repeated-rpath", "stub", "no-interpreter", "address-limit", "host-memory",
    "module-not-loaded", "module-not-built", "secure-boot", "gpu-taken", "no-device-files",
    "module-mismatch", "device-closed", "container-without-gpu", "mac-driver",
    "no-device", "no-such-gpu", "sees-no-gpu", "refused-start", "forked", "wrong-answer",
    "no-toolkit", "unknown-toolkit", "no-cudnn", "no-cudnn-part", "other-cudnn", "cudnn-refused",
    "no-solver", "pinned-out", "cudnn-unsupported", "no-module", "other-python",
]  # fmt: skip


@dataclass(eq=False)
class Fact:
    host: Host
    basis: Basis
    library: str | None = None  # the file that it is about, by path or name
    _: KW_ONLY
    weight: Weight = Weight.ERROR
    evidence: list[str] = field(default_factory=list)
    position: int = 0  # in a log
    is_doubtful: bool = False  # it may not be so, or may not be what failed

    @property
    def is_sure(self) -> bool:
        return not self.is_doubtful and self.weight is not Weight.SUSPECT

    @property
    def is_quoted(self) -> bool:
        return self.basis is Basis.QUOTED

    @property
    def name(self) -> LibraryName:
        return names.parse(self.library or "")


@dataclass(eq=False, kw_only=True)
class Observed(Fact):
    """A sign that a cause lists: a program's fixed words, a status, or a state of the machine."""

    sign: SignName | int  # a sign that has no name goes by its number
    fields: dict[str, str] = field(default_factory=dict)  # what its wording refers to
    better: str | None = None  # a sound copy of `library`
    route: Route = "default"
    can_drop_folder: bool = False  # as of `Shadowed`


class Dropped(NamedTuple):
    """A variable led to the library, until a launcher or the system dropped it."""

    variable: str
    value: str
    folder: str
    by: str | None  # the launcher, or why the loader ignores it; None if that is not known


@dataclass(eq=False, kw_only=True)
class NotFound(Fact):
    """The loader took no file for `library`."""

    requester: str | None = None
    search: Search | None = None  # None unless the disk of its machine has been searched
    copies: list[PassedOver] = field(default_factory=list)  # the nearest miss first
    asked_as: str = ""  # a Mach-O's install name
    bad_run_paths: list[str] = field(default_factory=list)  # what is wrong with each
    dropped: Dropped | None = None
    set_too_late: bool = False  # the program itself put the copy's folder on the search path

    @property
    def nearest(self) -> PassedOver | None:
        return self.copies[0] if self.copies else None


@dataclass(eq=False, kw_only=True)
class Unresolved(Fact):
    """`user` needs symbols or versions that `library` lacks, and no better copy is known."""

    user: str | None
    symbols: list[str] = field(default_factory=list)
    versions: list[str] = field(default_factory=list)
    soname: str | None = None  # what `library` calls itself
    newer: str | None = None  # a copy of a system library that has them, off the search path


@dataclass(eq=False, kw_only=True)
class Shadowed(Fact):
    """`library` was loaded for `user`, and `better` is the copy that it needs."""

    user: str
    better: str
    route: Route
    can_drop_folder: bool = False  # its folder serves nothing else, and `better` is then found
    earlier: Module | None = None  # the import that brought it, and the one that then got it
    later: Module | None = None


@dataclass(eq=False, kw_only=True)
class Clash(Fact):
    """`victim` fails once `library` is loaded."""

    victim: str
    symbols: list[str] = field(default_factory=list)  # of the victim, which it overrides
    earlier: str | None = None  # the modules that load them
    later: Module | None = None
    in_either_order: bool = False


@dataclass(eq=False, kw_only=True)
class Death(Fact):
    """How a process ended. `library` is the innermost code that is not the system's."""

    signal: str | None = None
    exit_status: int | None = None
    hung: bool = False
    loading: bool = False
    step: str | None = None
    is_guess: bool = False  # no frame shows `library`
    from_outside: bool = False
    manner: list[str] = field(default_factory=list)  # evidence that a deeper cause repeats
    failed_lookup: str | None = None  # just before
    stack_overflow: bool = False
    instruction: bytes | None = None  # at SIGILL: empty if the process raised it, None if unseen
    frame: str | None = None  # the innermost of Python's
    is_ours: bool = False  # it was running cudaward's code, and no user's
    exception: str | None = None  # of a program that no library ended; empty if it had none


@dataclass(eq=False, kw_only=True)
class Unmet(Fact):
    """`package` was built for, or requires, another `base` than the installed one."""

    package: str
    base: str
    specifier: str = ""


@dataclass(eq=False, kw_only=True)
class Damaged(Fact):
    """Files of a package are gone, or are no longer the ones that it installed."""

    package: Distribution
    files: list[str]
    is_gone: bool = False
    overwriter: Distribution | None = None


@dataclass(eq=False, kw_only=True)
class CpuBuild(Fact):
    module: str
    framework: Framework | None = None


@dataclass(eq=False, kw_only=True)
class BuiltFor(Fact):
    """A framework, or else the only toolkit, is of this CUDA. The host's may not run it."""

    cuda: Version
    framework: Framework | None = None


@dataclass(eq=False, kw_only=True)
class CompilerRefused(Fact):
    compiler: Compiler
    accepted: tuple[str, dict[str, str]] | None  # another compiler, and what selects it
