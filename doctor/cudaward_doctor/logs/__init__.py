"""Read the facts in a log. `explain` looks at nothing else, and never at this machine.

text        cleans the log and cuts it into windows
reading     finds the words of the signs and of `messages` (phrases), the stacks and the trace
context     what the log shows of its machine and its packages
libraries   facts about libraries and symbols that were not found
crashes     the fact of a crash or a hang
keywords    a guess at an error that nothing else knows
"""

from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

from cudaward_doctor import ranking
from cudaward_doctor.cause import SIGNS, sign_of
from cudaward_doctor.facts import Basis, Fact, Observed, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.logs import context, crashes, keywords, libraries
from cudaward_doctor.logs.phrases import is_library
from cudaward_doctor.logs.reading import Reading, read
from cudaward_proto.report import Report


def explain(stream: BinaryIO) -> Report:
    reading = read(stream)
    host = context.host_of(reading)
    deaths, crash = crashes.facts(reading, host)
    facts = _facts(reading, host) or keywords.facts(reading, host)
    findings = ranking.judge([*facts, *deaths])
    return Report(findings, reading.trace.summary() if reading.trace else None, crash)


def explain_text(text: str) -> Report:
    return explain(BytesIO(text.encode(errors="replace")))


def facts_in(text: str, host: Host, *, with_prose: bool = True) -> list[Fact]:
    """In the output of a process on `host`. Whoever watched it knows better how it ended."""
    reading = read(BytesIO(text.encode(errors="replace")), with_prose=with_prose)
    return _facts(reading, context.host_of(reading, host))


def _facts(reading: Reading, host: Host) -> list[Fact]:
    """A warning is dropped if the GPU is then seen to work."""
    recovered = reading.hits["gpu-works"].last_position
    # That torch sees the GPU says nothing for another framework.
    is_for_all = recovered != reading.hits["torch-sees-gpu"].last_position
    has_another = any(each in host.in_use for each in ("tensorflow", "jax", "onnxruntime", "cupy"))

    def is_dropped(fact: Fact) -> bool:
        package = sign_of(fact).package if isinstance(fact, Observed) else None
        is_torchs = package == "torch" or not (package or has_another)
        is_earlier = fact.weight >= Weight.WARNING and fact.position < recovered
        return is_earlier and (is_for_all or is_torchs)

    facts = [*_signs(reading, host), *libraries.facts(reading, host)]
    return [each for each in facts if not is_dropped(each)]


def _signs(reading: Reading, host: Host) -> Iterator[Fact]:
    for number, sign in enumerate(SIGNS):
        for hit in reading.said(number):
            named, by = hit.fields.get("lib", ""), hit.fields.get("by", "")
            is_file = is_library(named) or ".framework/" in named
            library = named if is_file else hit.fields.get("cuda", sign.library)
            library = library or (by if catalog.component_of(names.parse(by)) else None)
            speaker = context.speaker_of(hit.line)
            fields = {**hit.fields, "by": names.parse(by).file, "speaker": speaker}
            fact = Observed(host, Basis.QUOTED, library, sign=number, fields=fields)
            fact.evidence, fact.position = [hit.line], hit.position
            fact.weight = max(sign.weight, Weight.WARNING) if hit.is_prose else sign.weight
            if sign.holds_for(fact):
                yield fact
