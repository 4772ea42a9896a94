"""The libraries and symbols that a log says were not found, and the copies that it shows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.facts import Basis, Fact, NotFound, Unresolved, Weight
from cudaward_doctor.host import SYSTEMS, Host
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.copies import Copy
from cudaward_doctor.installed.names import LibraryName
from cudaward_doctor.installed.search import Miss, PassedOver
from cudaward_doctor.logs import messages
from cudaward_doctor.logs.phrases import Hit, is_library
from cudaward_doctor.logs.reading import Reading

_ASIDE = re.compile(r"\b(warn|info|debug|skip|ignor|dlerror)|^[IW]\b", re.I)


def facts(reading: Reading, host: Host) -> Iterator[Fact]:
    said = list(_said(reading, host))
    yield from said
    if not (trace := reading.trace):
        return
    # Failed lookups are harmless, but for the driver's, and a last one that is fatal or CUDA's.
    settled = {names.parse(path or "").stem for path in (*trace.loaded, *(x.library for x in said))}
    for hit in [*filter(None, [trace.last_failed]), *trace.failed.values()]:
        name, is_last = names.parse(hit.fields["lib"]), hit is trace.last_failed
        is_fatal = is_last and reading.signal is not None
        if name.stem in settled or (is_last and reading.signal == "SIGBUS"):
            continue
        ends_trace = is_last and name.file in trace.failed and catalog.is_of_cuda(name.file)
        if is_fatal or ends_trace or name.stem == "cuda":
            weight = Weight.ERROR if is_fatal else Weight.WARNING
            if fact := _not_found(hit.fields["lib"], hit, weight, reading, host):
                fact.evidence.append("The trace shows no file loaded for this search.")
                yield fact
    if trace.unresolved and not said:
        yield from filter(None, [_unresolved(trace.unresolved, Weight.WARNING, reading, host)])


def _said(reading: Reading, host: Host) -> Iterator[Fact]:
    found: list[Fact | None] = []
    for message in messages.NOT_FOUND:
        for hit in reading.said(message):
            named = hit.fields.get("lib", "").rpartition(";")[2]  # Paddle lists its spellings
            library = named if is_library(named) or ".framework/" in named else message.library
            if "word" in hit.fields:  # what follows a linker's -l
                name = f"lib{hit.fields['word'].partition(':')[0].removesuffix('_static')}.so"
                # The toolkit's own have a sign, since no wheel serves a linker.
                library = name if re.match(r"lib(cuda\.|cudnn|nccl|nvidia)", name) else None
            found += [_not_found(library, hit, message.weight, reading, host)] if library else []
    for hit in reading.said("not-found") if not host.shows("did-without") else ():
        found.append(_not_found(hit.fields["cuda"], hit, Weight.SYMPTOM, reading, host))
    for message in messages.UNRESOLVED:
        found += [_unresolved(hit, message.weight, reading, host) for hit in reading.said(message)]
    return filter(None, found)


def _not_found(path: str, hit: Hit, weight: Weight, reading: Reading, host: Host) -> Fact | None:
    name = names.parse(path)
    if "-packages" in path and "(or one of its dep" in hit.line:
        return None  # the package's own file is there, and a sign tells of what it needs
    for victim in reading.hits["victim"]:
        wanted, lacking = (names.parse(victim.fields.get(key, "")).file for key in ("by", "lib"))
        if wanted == name.file != lacking:
            return None
    if name.file in _files(reading, "tolerated"):
        weight = Weight.WARNING
    is_error = weight < Weight.WARNING or (weight is Weight.SYMPTOM and "Error" in hit.line)
    if name.file in _files(reading, "fatal"):
        weight = Weight.ERROR
    elif _opened_later(name, hit, reading) or (
        name.is_optional and (not is_error or _ASIDE.search(hit.line) or host.shows("gpu-works"))
    ):
        return None
    if name.is_driver and Weight.ROOT < weight < Weight.SYMPTOM and not host.shows("gpu-works"):
        weight = Weight.ROOT if weight is Weight.ERROR else Weight.ERROR  # all else needs it
    if (
        host.disk is None
        and name.format in ("pe", "mach-o")
        and SYSTEMS[name.format] != host.system
    ):
        host = replace(host, system=SYSTEMS[name.format])
    fact = NotFound(
        host, Basis.QUOTED, path, weight=weight, evidence=[hit.line], position=hit.position
    )
    fact.requester, fact.copies = _requester(hit, reading), _copies(name, reading)
    return fact


def _files(reading: Reading, detail: str) -> set[str]:
    return {names.parse(path).file for path in reading.values(detail, "lib")}


def _opened_later(name: LibraryName, failure: Hit, reading: Reading) -> bool:
    """A program that tries several spellings fails harmlessly until one works."""
    return any(
        hit.position > failure.position and names.parse(hit.fields["lib"]).stem == name.stem
        for hit in reading.hits["opened"]
    )


def _requester(hit: Hit, reading: Reading) -> str | None:
    """dyld names the file that asked after its complaint, and the file that was opened before."""
    named = [each for each in reading.hits["requester"] if is_library(each.fields["by"])]
    after = [each for each in named if each.position > hit.position]
    return next((each.fields["by"] for each in after[:1] or named[-1:]), None)


def _copies(name: LibraryName, reading: Reading) -> list[PassedOver]:
    """What `ls`, `find`, `ldconfig -p` or a successful load shows to be on disk."""
    listed = {hit.fields["file"] for hit in reading.hits["listed"]}
    failing = {
        names.parse(hit.fields.get("lib", "")).file
        for key in reading.hits
        if not isinstance(key, str)
        for hit in reading.hits[key]
    }
    copies = []
    for hit in [*reading.hits["listed"], *reading.hits["file"]]:
        copy = names.parse(file := hit.fields["file"])
        depth = min(len(copy.version), len(name.version))
        if copy.stem != name.stem or (file in failing and file not in listed):
            continue
        if file == name.file and file in listed:
            miss = Miss.OFF_PATH
        elif copy.version[:depth] != name.version[:depth]:
            miss = Miss.VERSION
        elif file in listed and (copy.version or not name.version):
            miss = Miss.MISNAMED
        else:
            continue
        shown = re.search(rf"(?<!\S)/\S*/{re.escape(file)}(?!\S)", hit.line)
        path = Path(shown[0] if shown else file)
        copies.append(PassedOver(Copy(path, path, "the log"), miss, hit.line, False))
    return sorted(copies, key=lambda each: each.miss)


def _unresolved(hit: Hit, weight: Weight, reading: Reading, host: Host) -> Fact | None:
    by, named = hit.fields.get("by", ""), hit.fields.get("lib", "")
    user = by if is_library(by) else _requester(hit, reading)
    provider = named if is_library(named) or ".framework/" in named else None
    is_native = (
        user or provider or re.search("lookup error|_ZN", hit.line) or host.shows("relevant")
    )
    if not is_native or (
        "other" in hit.fields and not (provider and " " not in hit.fields["other"])
    ):
        return None
    if provider and reading.trace:
        provider = reading.trace.loaded.get(names.parse(provider).file, provider)
    symbols, versions = (
        [hit.fields[key]] if key in hit.fields else [] for key in ("word", "other")
    )
    fact = Unresolved(host, Basis.QUOTED, provider, user=user, symbols=symbols, versions=versions)
    fact.weight, fact.evidence, fact.position = weight, [hit.line], hit.position
    return fact
