"""Weigh what was read: gather clues, drop those that others explain, and rank the causes."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator

from cudaward_doctor.installed import catalog, names
from cudaward_doctor.logs import libraries
from cudaward_doctor.logs.causes import CAUSES, INSPECT, REPLAY
from cudaward_doctor.logs.clue import Clue
from cudaward_doctor.logs.crashes import crash_of
from cudaward_doctor.logs.phrases import Hit, is_library
from cudaward_doctor.logs.reading import Reading
from cudaward_doctor.logs.rules import RULES, context
from cudaward_doctor.logs.rules.rule import NOT_FOUND, UNRESOLVED, Rule, Weight
from cudaward_proto.report import Finding, Fix, Report

_MOST_FINDINGS = 8
_MOST_EVIDENCE = 6
_SAME_MESSAGE = 300  # characters
_SAME_WORDS = 70
_PLENTY_OF_BYTES = 1 << 30
_FRAMEWORKS = (
    *("tensorflow", "torch", "jax", "cupy", "numba", "pycuda", "onnxruntime", "theano", "mxnet"),
    *("paddle", "ctranslate2", "bitsandbytes", "triton", "xgboost", "tensorrt", "skcuda", "cntk"),
)


def judge(reading: Reading) -> Report:
    clues = list(_from_rules(reading))
    clues += list(_from_trace(reading, clues))
    crash_clue, crash = crash_of(reading) or (None, None)
    clues = _unexplained([*clues, *filter(None, [crash_clue])], crash_clue, reading)
    for clue in clues:
        _reorder(clue, reading)
    findings = _findings(clues, reading)
    return Report(findings, reading.trace.summary() if reading.trace else None, crash)


def _from_rules(reading: Reading) -> Iterator[Clue]:
    for rule in RULES:
        if reading.holds(rule.given) and not (rule.unless and reading.holds(rule.unless)):
            for hit in reading.sightings[rule]:
                if not hit.in_source_code and (clue := _from_rule(rule, hit, reading)):
                    yield clue


def _from_rule(rule: Rule, hit: Hit, reading: Reading) -> Clue | None:
    library = _named_library(rule, hit)
    if rule.causes == UNRESOLVED:
        is_native = is_library(hit.fields.get("by", "")) or reading.holds("requester")
        is_native |= bool(library) or "lookup error" in hit.line or reading.holds("relevant")
        return libraries.unresolved(hit, rule.weight, reading) if is_native else None
    if rule.causes == NOT_FOUND:
        return libraries.not_found(library, hit, rule.weight, reading) if library else None
    evidence = [hit.line, *reading.lines("crashed" if "crashed" in rule.given else "")]
    clue = Clue(rule.causes.split(), rule.weight, hit.position, evidence, library)
    fields: dict[str, str] = defaultdict(lambda: "a library")
    fields.update({key: names.parse(value).file for key, value in hit.fields.items()})
    if not library and catalog.component_of(names.parse(hit.fields.get("by", ""))):
        clue.library = hit.fields["by"]
    if rule.summary:
        clue.summaries[clue.causes[0]] = rule.summary.format_map(fields)
    if rule.fix:
        clue.fixes[clue.causes[0]] = rule.fix.format_map(fields), rule.commands
    return clue


def _named_library(rule: Rule, hit: Hit) -> str | None:
    if rule.causes == NOT_FOUND and "word" in hit.fields:  # what follows a linker's -l
        name = f"lib{hit.fields['word'].partition(':')[0].removesuffix('_static')}.so"
        return name if catalog.is_of_cuda(name) else None
    named = hit.fields.get("lib", "")
    is_file = is_library(named) or ".framework/" in named
    return named if is_file else hit.fields.get("cuda", rule.library)


def _from_trace(reading: Reading, known: list[Clue]) -> Iterator[Clue]:
    """Failed lookups are harmless, but for the driver's, and a last one that is fatal or CUDA's."""
    if not (trace := reading.trace):
        return
    settled = {
        names.parse(path or "").stem for path in (*trace.loaded, *(c.library for c in known))
    }
    for hit in [*filter(None, [trace.last_failed]), *trace.failed.values()]:
        name, is_last = names.parse(hit.fields["lib"]), hit is trace.last_failed
        is_fatal = is_last and reading.signal is not None
        if name.stem in settled or (is_last and reading.signal == "SIGBUS"):
            continue
        ends_trace = is_last and name.file in trace.failed and catalog.is_of_cuda(name.file)
        if is_fatal or ends_trace or name.stem == "cuda":
            weight = Weight.ERROR if is_fatal else Weight.WARNING
            if clue := libraries.not_found(hit.fields["lib"], hit, weight, reading):
                clue.evidence.append("The trace shows no file loaded for this search.")
                yield clue
    if trace.unresolved and not known:
        yield libraries.unresolved(trace.unresolved, Weight.WARNING, reading)


def _unexplained(clues: list[Clue], crash: Clue | None, reading: Reading) -> list[Clue]:
    """Weightiest first, and then earliest, since later errors tend to follow from earlier ones."""
    recovered = reading.facts["gpu-works"].last_position
    clues = [
        clue
        for clue in clues
        if clue.weight > Weight.WARNING or clue.position >= recovered or clue is crash
    ]
    kept: list[Clue] = []
    for clue in sorted(clues, key=lambda each: (-each.weight, not each.library, each.position)):
        explainer = next((other for other in kept if _explains(other, clue)), None)
        if explainer is None or (clue is crash and clue.library and explainer.weight < Weight.ROOT):
            kept.append(clue)
        else:
            explainer.evidence += clue.evidence[:1]
    return kept


def _explains(earlier: Clue, clue: Clue) -> bool:
    if clue.weight == Weight.SYMPTOM:
        return earlier.weight > Weight.SYMPTOM or earlier.causes[0] == clue.causes[0]
    if earlier.library and clue.library:
        if names.parse(earlier.library).stem == names.parse(clue.library).stem:
            return True
        return earlier.position == clue.position and earlier.weight > clue.weight
    is_same_message = abs(earlier.position - clue.position) < _SAME_MESSAGE
    is_vaguer = is_same_message and earlier.weight > clue.weight
    return is_vaguer or (not clue.library and clue.causes[0] in earlier.causes)


def _reorder(clue: Clue, reading: Reading) -> None:
    for facts, cause in context.PROMOTIONS:
        if cause in clue.causes and reading.holds(facts):
            clue.lead(cause, *reading.lines(facts))
    free = [float(count.partition(".")[0]) for count in reading.values("free-memory", "n")]
    if clue.weight == Weight.SYMPTOM and free and min(free) > _PLENTY_OF_BYTES:
        clue.causes.sort(key="out-of-memory".__eq__)
    for facts, cause in context.DEMOTIONS:
        if cause in clue.causes and reading.holds(facts):
            clue.causes.sort(key=cause.__eq__)


def _findings(clues: list[Clue], reading: Reading) -> list[Finding]:
    """Every clue's likeliest cause, then the other readings of the first clue."""
    if not clues:
        return []
    others = [(clues[0], cause) for cause in clues[0].causes[1:]]
    room = max(_MOST_FINDINGS - len(others), 1)
    ranked = [(clue, clue.causes[0]) for clue in clues[:room]]
    strong = sum(clue.weight == clues[0].weight for clue, _ in ranked)
    findings: dict[tuple[str, str | None], Finding] = {}
    for clue, cause in [*ranked[:strong], *others, *ranked[strong:]]:
        finding = _finding(clue, cause, reading)
        findings.setdefault((cause, finding.library), finding)
    return list(findings.values())


def _finding(clue: Clue, cause: str, reading: Reading) -> Finding:
    name = names.parse(clue.library or "")
    variable = "DYLD_LIBRARY_PATH" if reading.holds("mac") else name.search_variable
    fields = {"lib": name.file or "a library", "variable": variable}
    known = CAUSES[cause]
    summary = clue.summaries.get(cause) or known.summary.format_map(fields)
    text, commands = clue.fixes.get(cause) or (known.fix.format_map(fields), ())
    check = _check(known.check.format_map(fields), clue, reading)
    if summary.startswith("a library"):
        summary = f"A{summary[1:]}"
    if len(clue.causes) > 1:
        summary = f"{'Best guess' if cause == clue.causes[0] else 'Another guess'}: {summary}"
        text += f" This is the cause if the first command below {known.sign}."
    evidence = _distinct(clue.evidence)[:_MOST_EVIDENCE]
    return Finding(cause, name.file or None, summary, evidence, Fix(text, {}, [check, *commands]))


def _distinct(lines: list[str]) -> list[str]:
    """Two rules may quote overlapping parts of one line."""
    kept: list[str] = []
    for line in lines:
        ends = line.strip(".")[:_SAME_WORDS], line.strip(".")[-_SAME_WORDS:]
        if not any(end in other for end in ends for other in kept):
            kept.append(line)
    return kept


def _check(check: str, clue: Clue, reading: Reading) -> str:
    if check == INSPECT:
        requesters = reading.values("requester", "by")[::-1]
        for path in (clue.library or "", *requesters):
            if is_library(path) and (path.startswith("/") or path[1:3] == ":\\"):
                return shlex.join(["cudaward", "doctor", "inspect", path])
    elif check != REPLAY:
        return check
    if "library-conflict" not in clue.causes[:1] and "fork-after-init" not in clue.causes[:1]:
        for word in reading.values("module", "word") + reading.values("importing", "word"):
            module = next((each for each in _FRAMEWORKS if word.lstrip("\\").startswith(each)), "")
            if module:
                return f"cudaward doctor import {module}"
    return "cudaward doctor run -- python your_script.py"
