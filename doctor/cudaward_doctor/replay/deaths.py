"""What the manner of a process's end says by itself."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import crashes
from cudaward_doctor.facts import Basis, Death, Fact, Weight
from cudaward_doctor.installed import copies
from cudaward_doctor.replay.run import GPU_WORDS, Run, has_crashed, suspects_on_stack
from cudaward_doctor.sources import observed
from cudaward_doctor.watch.records import Outcome

_NO_MEMORY = re.compile(
    r"MemoryError|bad_alloc|[Cc]annot allocate memory(?! in static)|(?i:out of memory)"
    r"|(?i:alloc\w* .{0,20}fail|failed to (allocate|map)|mmap.{0,30}fail)|can't start new thread"
    r"|pthread_create.{0,40}(fail|unavailable)"
)
_NO_HOST_MEMORY = re.compile(r"(?m)^.*(std::bad_alloc|(^|_Array)MemoryError\b).*")


def death(run: Run, process: Outcome) -> Death:
    is_importing = any("importlib" in frame for frame in process.stacks.python_stack)
    is_stuck = process.hung and suspects_on_stack(process)
    loading = run.notes.step or process.being_loaded or is_importing or is_stuck
    fact = crashes.death_of(process, run.host(process), step=run.notes.step, loading=bool(loading))
    if process.exit_status is not None and fact.library is None:  # no library ended it
        fact.exception, fact.evidence = run.exception[:200], crashes.last_words(process)
        # A fault that the process survived comes first only if the end may be its doing.
        fact.weight = Weight.ENDING if run.has_own_bug else Weight.SYMPTOM
    if process is not run.root and process.program:
        kind = "a fork of" if process.is_fork else "a child process:"
        command = shlex.join(process.program.command).partition("\n")[0][:200]
        line = f"This was {kind} `{command}`."
        line += " The command itself exited with status 0." * (run.root.exit_status == 0)
        fact.evidence.insert(0, line)
        fact.manner.insert(0, line)
    return fact


def facts(run: Run, process: Outcome, death: Death) -> Iterator[Fact]:
    host = death.host
    if process.crash_report:
        from cudaward_doctor.replay import mac

        yield from filter(None, [mac.killed_over_a_signature(process, host)])
    yield from crashes.truncation(process, death)
    # ld.so trusts a file's tables, and crashes on those that have been overwritten.
    unfinished = (load for load in process.loads if process.being_loaded in load.mapped)
    mapped = dict.fromkeys(path for load in unfinished for path in load.mapped)
    for path in filter(os.path.isfile, mapped) if has_crashed(process) else ():
        if (copy := copies.examine(Path(path), run.surroundings(process))).fault == "corrupt":
            reason = f"cannot be loaded: {copy.detail}"
            yield observed(host, Basis.WATCHED, "corrupt", path, reason=reason)
    if limit := process.memory_limit:
        why = "CUDA and its libraries reserve far more address space than they ever touch."
        fact = observed(host, Basis.PROBED, "address-limit", death.library, why, bytes=str(limit))
        if _NO_MEMORY.search(run.last_words):
            yield fact
        elif has_crashed(process) and process.memory_in_use * 2 > limit:
            yield replace(fact, weight=Weight.SUSPECT)


def out_of_host_memory(run: Run, death: Death) -> Iterator[Fact]:
    """A last resort: a clash of libraries can end in an absurd allocation too."""
    said = _NO_HOST_MEMORY.search(run.exception or run.last_words)
    if said and not GPU_WORDS.search(run.exception or said[0]) and not run.modules[1:]:
        evidence = f"Output: {said[0].strip()[:300]}"
        yield observed(death.host, Basis.QUOTED, "host-memory", death.library, evidence)
