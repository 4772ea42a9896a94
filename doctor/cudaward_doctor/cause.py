"""What a cause is made of.

A *sign* is something that points to it: a program's fixed words, a CUDA status, or a state that a
source reports by name. A *rule* reads a richer fact. Where a sign has several possible causes,
`when` says which traits of the host make this one likelier, or rule it out.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from enum import IntEnum, auto
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar

from cudaward_doctor.facts import Fact, NotFound, Observed, SignName, Weight
from cudaward_doctor.fixes.proposal import Proposal, advise, command
from cudaward_doctor.host import Host, Trait
from cudaward_doctor.installed import names

FRAMEWORKS = (
    *("tensorflow", "torch", "jax", "cupy", "numba", "pycuda", "onnxruntime", "theano", "mxnet"),
    *("paddle", "ctranslate2", "bitsandbytes", "triton", "xgboost", "tensorrt", "skcuda", "cntk"),
)
# These go by a name that cannot be imported, or use the GPU only on request.
_OTHER_USERS = (
    *("paddlepaddle", "jaxlib", "opencv-python", "llama-cpp-python", "llama.cpp", "faiss"),
    *("lightgbm", "dgl", "dlib", "ffmpeg"),
)


class Odds(IntEnum):
    CERTAIN = auto()
    LIKELY = auto()  # something else that is known supports it
    USUAL = auto()
    POSSIBLE = auto()
    UNLIKELY = auto()
    RULED_OUT = auto()


# A string may name {lib}, {path}, {variable} and the fields of a sign's template.
Wording = str | Callable[[Observed], str]
Fixer = str | Proposal | Callable[[Observed], Proposal]
AnyFact = TypeVar("AnyFact", bound=Fact)
Parts = ParamSpec("Parts")


class Check(NamedTuple):
    """For a guess from a log: a command, and what it shows if the guess is right."""

    command: str | Callable[[Fact], str]
    shows: str


@dataclass(eq=False)
class Sign:
    phrases: str = ""  # one template a line; see `logs.phrases`
    summary: Wording = ""  # without these two, its cause's serve
    fix: Fixer = ""
    _: KW_ONLY
    name: SignName | None = None
    prose: str = ""  # one regular expression a line; see `prose`. A match is at most a warning
    keywords: str = ""  # the last resort; see `logs.keywords`
    statuses: tuple[int, ...] = ()
    otherwise: str = ""  # other possible causes, with spaces between
    is_guess: bool = False  # though it names no other cause
    library: str | None = None  # the culprit, where the words name none
    package: str | None = None  # whose words they are
    only_if: Callable[[Observed], object] | None = None
    causes: tuple[str, ...] = field(init=False)  # the likeliest first
    weight: Weight = field(init=False)

    def holds_for(self, fact: Observed) -> bool:
        return self.only_if is None or bool(self.only_if(fact))


SIGNS: list[Sign] = []


def _lister(
    make: Callable[Parts, Sign], weight: Weight
) -> Callable[Concatenate[Cause, Parts], None]:
    def add(cause: Cause, /, *args: Parts.args, **options: Parts.kwargs) -> None:
        SIGNS.append(sign := make(*args, **options))
        sign.causes, sign.weight = (cause.name, *sign.otherwise.split()), weight

    return add


def sign_of(fact: Observed) -> Sign:
    if isinstance(fact.sign, int):
        return SIGNS[fact.sign]
    return next(sign for sign in SIGNS if sign.name == fact.sign)


@dataclass(eq=False)
class Verdict:
    """One cause's reading of one fact."""

    cause: Cause
    fact: Fact
    summary: str
    proposal: Proposal
    odds: Odds
    library: str | None
    evidence: list[str]
    weight: Weight
    subject: str | None = None  # what tells it from another of its cause, if not the library
    verified: bool = False

    @property
    def is_guess(self) -> bool:
        return self.odds is not Odds.CERTAIN

    @property
    def identity(self) -> tuple[str, str]:
        stem = names.parse(self.library or "").stem if self.cause.blames == "file" else ""
        return self.cause.name, stem if self.subject is None else self.subject


@dataclass(eq=False)
class Cause:
    name: str
    summary: Wording  # these two serve a sign that has none of its own
    fix: Fixer
    check: Check
    on_windows: Check | None = None  # where cudaward does not run
    overrides: tuple[str, ...] = ()  # shallower causes, which say nothing where this is certain
    blames: Literal["file", "driver", "nothing"] = "file"
    _rules: list[tuple[type, Callable[[Any], Verdict | None]]] = field(default_factory=list)
    _odds: list[tuple[Odds, Callable[[Observed], object], tuple[Trait, ...]]] = field(
        default_factory=list
    )

    # Each takes the parts of a `Sign`, and lists one of that weight.
    root = _lister(Sign, Weight.ROOT)
    error = _lister(Sign, Weight.ERROR)
    ending = _lister(Sign, Weight.ENDING)
    warning = _lister(Sign, Weight.WARNING)
    symptom = _lister(Sign, Weight.SYMPTOM)

    def __post_init__(self) -> None:
        self.root(
            f"[{self.name}] <Evidence|Fix>",
            "The log holds a report of cudaward's that names this cause.",
            "Follow the fix in that report, which saw more than its text shows.",
        )

    def state(self, name: SignName, summary: Wording, fix: Fixer = "") -> None:
        """Lists a sign that only a source can see, since no program has words for it."""
        self.error("", summary, fix, name=name)

    def when(
        self, odds: Odds, *traits: Trait, test: Callable[[Observed], object] | None = None
    ) -> None:
        """If the host shows any of the traits, or else if the test holds. The first row counts."""
        self._odds.append((odds, test or shows(*traits), traits))

    def rule(self, kind: type[AnyFact]) -> Callable[[Callable[[AnyFact], Verdict | None]], None]:
        return lambda read: self._rules.append((kind, read))

    def verdict(
        self,
        fact: Fact,
        summary: str,
        proposal: Proposal,
        odds: Odds = Odds.CERTAIN,
        evidence: Iterable[str] = (),
        **other: Any,
    ) -> Verdict:
        path = fact.library and fact.host.seen(fact.library)
        library = fact.name.file if isinstance(fact, NotFound) else path
        library = {"driver": fact.host.driver or library, "file": library}.get(self.blames)
        fields = {"library": library, "weight": fact.weight, "evidence": list(evidence), **other}
        return Verdict(self, fact, summary, proposal, odds, **fields)

    def read(self, fact: Fact) -> Verdict | None:
        rules = (rule(fact) for kind, rule in self._rules if isinstance(fact, kind))
        if (verdict := next(filter(None, rules), None)) or not isinstance(fact, Observed):
            return verdict
        sign = sign_of(fact)
        if self.name not in sign.causes:
            return None
        is_own = self.name == sign.causes[0]
        odds, evidence = Odds.USUAL if is_own else Odds.POSSIBLE, list[str]()
        if sign.causes[1:]:
            rows = ((each, fact.host.evidence(*t)) for each, test, t in self._odds if test(fact))
            odds, evidence = next(rows, (odds, evidence))
        if odds is Odds.RULED_OUT:
            return None
        summary, fix = (is_own and sign.summary) or self.summary, (is_own and sign.fix) or self.fix
        if isinstance(fix, str):
            fix = advise(_filled(fix, fact))
        proposal = fix if isinstance(fix, Proposal) else fix(fact)
        summary = _filled(summary, fact) if isinstance(summary, str) else summary(fact)
        return self.verdict(fact, summary, proposal, odds, evidence)


def shows(*traits: Trait, unless: tuple[Trait, ...] = ()) -> Callable[[Fact], bool]:
    """Whether a fact's host has any of the traits, if some are given, and none of the others."""
    return lambda fact: (not traits or fact.host.shows(*traits)) and not fact.host.shows(*unless)


def framework_of(fact: Fact) -> str | None:
    """The package that was using the GPU: the one that spoke, or else the innermost."""
    own = isinstance(fact, Observed) and (sign_of(fact).package or fact.fields.get("speaker"))
    known = (each for each in reversed(fact.host.in_use) if each in (*FRAMEWORKS, *_OTHER_USERS))
    return own or next(known, None)


def says(pattern: str) -> Callable[[Fact], object]:
    """Whether the words that a fact quotes from a program match."""
    return lambda fact: re.search(pattern, " ".join(fact.evidence), re.IGNORECASE)


def caller_of(host: Host, package: str) -> str | None:
    """The package whose code had called into this one. None if it was the user's own."""
    return next((each for each in reversed(host.in_use) if each != package), None) or None


def replay(fact: Fact) -> str:
    module = next((each for each in fact.host.in_use if each in FRAMEWORKS), None)
    return f"cudaward doctor import {module}" if module else RUN


def inspect(fact: Fact) -> str:
    paths = (fact.library, getattr(fact, "requester", None), getattr(fact, "user", None))
    path = next((each for each in paths if each and each.startswith("/")), None)
    return command(fact.host, "cudaward", "doctor", "inspect", path) if path else replay(fact)


def where(shows: str) -> Check:
    """Windows's search for a DLL along PATH."""

    def search(fact: Fact) -> str:
        files = (
            [fact.name.file] if fact.name.format == "pe" else ["cudart64_*.dll", "cudnn64_*.dll"]
        )
        return command(fact.host, "where.exe", *files)

    return Check(search, shows)


SURVEY = "cudaward doctor"
RUN = "cudaward doctor run -- python your_script.py"


def _filled(wording: str, fact: Observed) -> str:
    fields = defaultdict(lambda: "a library", {k: v for k, v in fact.fields.items() if v})
    fields["variable"] = fact.host.variable
    if fact.library:
        fields |= {"lib": fact.name.file, "path": fact.host.seen(fact.library)}
    text = wording.format_map(fields)
    return f"A{text[1:]}" if text.startswith("a library") else text
