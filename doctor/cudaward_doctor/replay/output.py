"""What only the program's own words can tell: CUDA's errors, a package's, and a compiler's."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from cudaward_doctor import logs, ranking
from cudaward_doctor.facts import Basis, Fact, NotFound, Unresolved, Weight
from cudaward_doctor.installed import compilers
from cudaward_doctor.ranking import Verdict
from cudaward_doctor.replay import refusals, shadowing
from cudaward_doctor.replay.run import Run
from cudaward_doctor.sources import libraries

# As a script reports a call of its own: "cuMemAlloc returned 2". Queries return other numbers.
_BARE_STATUS = re.compile(
    r"\bcu(?:da)?(?!\w*(?:Count|Version|Attribute))[A-Z]\w+(?:\(\w*\))?"
    r"(?:[ :=>-]|returned|failed|gave|with|status|error|code){1,12}([1-9]\d{0,2})\b(?!\.\d)"
)


def facts(run: Run, known: list[Fact]) -> Iterator[Fact]:
    if refusal := _of_nvcc(run):
        yield from (replace(x, weight=x.weight if run.failed else Weight.WARNING) for x in refusal)
        return
    has_machine_fact = any(x.cause.blames != "file" for x in ranking.read(known))
    is_first_fault = all(fact.weight is Weight.BACKGROUND for fact in known)
    for verdict in _likeliest(run, _text(run)):
        fact = verdict.fact
        is_the_exception = run.exception[:60] in " ".join(fact.evidence)
        is_fatal = run.failed and (is_the_exception or not run.has_own_bug)
        if verdict.cause.blames != "file" and has_machine_fact:
            continue
        if verdict.cause.name == "out-of-memory" and not (is_fatal or _gave_up_for_memory(run)):
            continue
        if verdict.cause.name == "hang-on-load" or _was_watched(run, verdict):
            continue
        if isinstance(fact, NotFound | Unresolved) and not (is_fatal and is_first_fault):
            continue
        fact = _with_the_disk(run, verdict) if is_fatal else fact
        fact.weight = min(fact.weight, Weight.ERROR) if is_fatal else Weight.WARNING
        yield fact


def _likeliest(run: Run, text: str) -> list[Verdict]:
    """The first verdict on each fact that is no consequence of another."""
    ranked = ranking.rank(ranking.read(logs.facts_in(text, run.host(run.root))))
    return list({each.fact: each for each in reversed(ranked)}.values())[::-1]


def _text(run: Run) -> str:
    # The watcher has seen all that faulthandler could say.
    output = "" if run.root.output_is_old else run.root.output.partition("Fatal Python error")[0]
    statuses = _BARE_STATUS.finditer(run.last_words if run.failed else "")
    refused = (answer.refusal for answer in run.notes.answers)
    return "\n".join([output, *refused, *(f"{x[0]}: CUDA error {x[1]}" for x in statuses)])


def _gave_up_for_memory(run: Run) -> bool:
    """Programs find the size that fits by running out of memory, and then go on."""
    last_line = run.root.output.rstrip().rpartition("\n")[2]
    said = "\n".join([last_line, *(answer.refusal for answer in run.notes.answers)])
    causes = (verdict.cause.name for verdict in _likeliest(run, said))
    return run.went_without_gpu or "out-of-memory" in causes


def _was_watched(run: Run, verdict: Verdict) -> bool:
    if verdict.cause.name == "cpu-unsupported":
        return any(process.signal == "SIGILL" for process in run.processes)
    loaders = [process.loader for process in run.processes if process.loader]
    lookups = {os.path.basename(name) for loader in loaders for name in loader.failed_lookups}
    return isinstance(verdict.fact, NotFound) and verdict.fact.name.file in lookups


def _with_the_disk(run: Run, verdict: Verdict) -> Fact:
    """The words name a library. Here, the disk can say why it was missing or wrong."""
    fact = verdict.fact
    if isinstance(fact, NotFound) and fact.name.format:
        found = libraries.missing(fact.host, Basis.QUOTED, fact.name.file)
        if isinstance(found, NotFound):
            found.dropped = refusals.leading_to(fact.name.file, run.env)
        return replace(found, evidence=fact.evidence + found.evidence)
    if verdict.cause.name in ("version-mismatch", "library-shadowed"):
        suspects = (each for process in run.failed for each in shadowing.suspects(run, process))
        if suspect := next((each for each in suspects if each.name.stem == fact.name.stem), None):
            return replace(suspect, weight=Weight.ERROR, evidence=suspect.evidence + fact.evidence)
    return fact


def _of_nvcc(run: Run) -> list[Fact]:
    """A program may swallow nvcc's words, so an nvcc that failed is asked again."""
    for process in run.failed if run.may_probe else ():
        program = process.program
        # A script's path comes after its interpreter's.
        words = [program.executable, *program.command[1:2]] if program else []
        if nvcc := next((word for word in words if os.path.basename(word) == "nvcc"), None):
            env = run.environment(process)
            path = os.pathsep.join([os.path.dirname(nvcc), env.get("PATH", os.defpath)])
            disk = replace(run.surroundings(run.root), env={**env, "PATH": path})
            host = replace(run.host(run.root), disk=disk)
            return libraries.refusal_of_nvcc(host, compilers.compiler_of(disk))
    return []
