"""Which failed loads matter. A healthy program looks for many libraries that it can do without."""

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import takewhile

from cudaward_doctor.facts import Fact, NotFound, Weight
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.replay.run import GPU_WORDS, Run, has_crashed, loaded_by, suspects_on_stack
from cudaward_doctor.watch.records import Load, Outcome, can_be_culprit

# Without one of these, a framework gives up the GPU. By stem.
_ESSENTIAL = re.compile(r"cuda(rt)?|cublas(lt)?|cudnn(_\w+)?|cufft|curand|cusolver|cusparse")
_A_PART = r"back.?end|provider|plug.?in|extension|engine|librar|runtime|accelerat"
_MOST_EXPLAINED = 12


class Bearing(Enum):
    FATAL = auto()
    MAYBE_FATAL = auto()  # if the library is on disk after all
    SURVIVED = auto()
    MAYBE_SURVIVED = auto()  # likewise


def facts(run: Run, process: Outcome) -> Iterator[Fact]:
    groups: dict[str, dict[str, tuple[Load, Bearing]]] = {}
    for load in reversed(process.loads):
        if load.failed and (bearing := _bearing(run, process, load)):
            # Callers try several spellings of one library.
            spellings = groups.setdefault(names.parse(_subject(load)).stem, {})
            spellings.setdefault(_subject(load), (load, bearing))
    for spellings in list(groups.values())[:_MOST_EXPLAINED]:
        explained = [_explained(run, process, *each) for each in spellings.values()]
        yield from min(filter(None, explained), key=lambda found: _vagueness(found[0]), default=[])


def _explained(run: Run, process: Outcome, load: Load, bearing: Bearing) -> list[Fact]:
    from cudaward_doctor.replay import refusals  # a healthy run need not pay for these
    from cudaward_doctor.sources.libraries import is_nowhere, is_on_disk

    found = refusals.facts(run, process, load)
    if bearing is Bearing.MAYBE_FATAL and is_nowhere(found[0]):
        return []
    if bearing is Bearing.MAYBE_SURVIVED and not is_on_disk(found[0]):
        return []  # Another version does not count, since programs feel for each in turn.
    for fact in found if bearing in (Bearing.SURVIVED, Bearing.MAYBE_SURVIVED) else ():
        lacks_gpu = fact.name.is_driver and is_nowhere(fact) and fact.host.shows("no-gpu")
        fact.weight = Weight.BACKGROUND if lacks_gpu else Weight.WARNING
        fact.evidence.append("The program went on without it.")
    return found


def _vagueness(fact: Fact) -> tuple[int, Weight, bool]:
    """A spelling that is on disk explains most. Of the rest, people know the SONAME."""
    nearness = (fact.nearest.miss if fact.nearest else 99) if isinstance(fact, NotFound) else 0
    return nearness, fact.weight, len(fact.name.version) != 1


def _bearing(run: Run, process: Outcome, load: Load) -> Bearing | None:
    if _was_made_good(process, load) or _was_a_question(run, process, load):
        return None
    if _is_in_a_null_handle(process, load):
        return None
    name = names.parse(_subject(load))
    is_optional = name.is_optional or name.stem in ("nccl", "nvcuvid", "nvidia-ml")
    involved = " ".join(map(os.path.basename, [name.file, *list(load.mapped)[:1]]))
    is_for_gpu = not is_optional and bool(GPU_WORDS.search(involved))
    if run.has_failed(process) and (bearing := _on_failure(run, process, load, is_for_gpu)):
        return bearing
    if is_optional or _is_symbol_lookup(load):
        return None
    if name.stem != "cuda" and _has_other_version(process, name):
        return None
    if any(answer.gpus for answer in run.notes.answers) and not run.went_without_gpu:
        return Bearing.MAYBE_SURVIVED if is_for_gpu and load.mapped else None
    is_said = _is_named(load, run.root.output) or run.went_without_gpu
    is_essential = bool(_ESSENTIAL.fullmatch(name.stem))
    # NVIDIA's libraries feel for the driver and for each other, whether or not they will be used.
    is_routine = _ESSENTIAL.fullmatch(names.parse(load.requester).stem)
    if name.stem == "cuda":
        return Bearing.MAYBE_SURVIVED if is_routine and not is_said else Bearing.SURVIVED
    if is_routine and not _is_named(load, run.root.output):
        return None
    if is_for_gpu and (load.mapped or (is_essential and is_said)):
        return Bearing.SURVIVED
    if run.went_without_gpu and not load.superseded and not run.notes.answers:
        return Bearing.SURVIVED
    return Bearing.MAYBE_SURVIVED if is_for_gpu else None


def _on_failure(run: Run, process: Outcome, load: Load, is_for_gpu: bool) -> Bearing | None:
    is_named = _is_named(load, run.last_words)
    if is_named and run.exception and not has_crashed(process):
        return Bearing.FATAL
    if load.superseded or process.hung or process.from_outside:
        return None
    if _is_symbol_lookup(load):
        is_null_call = any(frame.address == 0 for frame in process.stacks.native_stack[:1])
        is_last = load is process.loads[-1]
        is_lazy_binding = process.exit_status == 127
        is_fatal = is_named or (is_last and (is_null_call or is_lazy_binding))
        return Bearing.FATAL if is_fatal else None
    if has_crashed(process):
        if load.unmappable:
            return Bearing.FATAL
        # Python turns a failed lookup into an exception. Only native code trips over one.
        if not can_be_culprit(load.requester):
            return Bearing.MAYBE_FATAL if is_for_gpu else None
        stack = suspects_on_stack(process)
        # dyld does not say who asked.
        is_dyld = process.loader and process.loader.kind == "dyld"
        is_caller = load.requester in stack or not stack or is_dyld
        return Bearing.FATAL if is_caller or is_named else Bearing.MAYBE_FATAL
    is_broken_file = bool(load.mapped) and not names.parse(_subject(load)).is_optional
    # Code that swallows a failed load trips later over what it has left undefined.
    is_aftermath = is_broken_file and run.exception.startswith(("NameError", "TypeError"))
    if run.has_own_bug and not is_aftermath:
        return None
    is_clear = is_named or is_for_gpu or is_broken_file or load.asked is None
    return Bearing.FATAL if is_clear or _was_given_up_over(run, load) else Bearing.MAYBE_FATAL


def _was_given_up_over(run: Run, load: Load) -> bool:
    """Whether the program's last line, in its own words, fits the lack of this GPU library."""
    name = names.parse(_subject(load))
    if (component := catalog.component_of(name)) is None:
        return False
    line = run.exception or run.last_words.rpartition("\n")[2]
    words = rf"(?i){component.title}|{re.escape(name.stem)}|{_A_PART}"
    return bool((load.mapped and run.exception) or re.search(words, line))


def _is_in_a_null_handle(process: Outcome, load: Load) -> bool:
    """dlsym on the result of a failed dlopen searches everything, and blames its caller."""
    if not _is_symbol_lookup(load) or process.exit_status == 127:
        return False
    earlier = takewhile(lambda each: each is not load, process.loads)
    opened = [each for each in earlier if each.asked]
    return bool(opened) and opened[-1].failed and opened[-1].requester == _subject(load)


def _subject(load: Load) -> str:
    """The library that the failure is about."""
    if load.unfound:
        return load.unfound.name
    if load.complaint:
        return load.complaint[0]
    return load.unmappable or next(iter(load.mapped), load.asked or load.requester)


def _is_symbol_lookup(load: Load) -> bool:
    return bool(load.complaint and not load.mapped)


def _is_named(load: Load, text: str) -> bool:
    if load.complaint:
        symbol = re.search(r"symbol:? ([^\s,]+)|`(.*?)'", load.complaint[1])
        if symbol and re.search(rf"\b{re.escape(symbol[1] or symbol[2])}\b", text):
            return True
    files = [] if _is_symbol_lookup(load) else [_subject(load), load.asked or "", *load.mapped]
    leaves = {re.escape(os.path.basename(file)) for file in files if file}
    return bool(leaves and re.search(rf"(?<![\w-])({'|'.join(leaves)})(?!\.?\w)", text))


def _was_made_good(process: Outcome, load: Load) -> bool:
    """Whether a later attempt got the library, under any name or from any folder."""
    if _is_symbol_lookup(load):
        return False
    asked = names.parse(load.asked or "")
    gained = set(loaded_by(process)).difference(load.preloaded, load.mapped)
    retried = any(
        not later.failed and not set(later.mapped).isdisjoint(list(load.mapped)[:1])
        for later in process.loads
    )
    return retried or any(names.parse(path).stem == asked.stem for path in gained)


def _was_a_question(run: Run, process: Outcome, load: Load) -> bool:
    """With RTLD_NOLOAD, dlopen finds a sound file and leaves it, which looks like a failure."""
    if load.mapped or not (load.unfound and load.unfound.tried and process.program):
        return False
    file = load.unfound.tried[-1]
    if not os.path.isfile(file) or _is_named(load, run.root.output):
        return False
    from cudaward_doctor.replay.files import binary_at

    found, program = binary_at(file), binary_at(process.program.executable)
    return bool(found and program and found.architecture == program.architecture)


def _has_other_version(process: Outcome, name: names.LibraryName) -> bool:
    stems = (names.parse(path) for path in loaded_by(process))
    return any(other.stem == name.stem and not other.is_private for other in stems)
