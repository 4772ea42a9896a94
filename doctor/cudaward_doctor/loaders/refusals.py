"""Files that are found, and that the loader or the system will not have."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cudaward_doctor.binaries import Binary
from cudaward_doctor.facts import Fact, Weight
from cudaward_doctor.installed.copies import examine
from cudaward_doctor.installed.names import dotted, parse
from cudaward_doctor.loaders.dyld import Dyld
from cudaward_doctor.loaders.ldso import SYSTEM_LIBRARY, LdSo
from cudaward_doctor.loaders.prediction import Prediction
from cudaward_doctor.loaders.tree import Node

# What ld.so keeps for initial-exec TLS in libraries opened late, with the most that rounding adds.
_SPARE_TLS, _OPTIONAL_TLS = 1728, 512


def facts(load: Prediction) -> Iterator[Fact]:
    yield from (unusable(load, node) for node in load.tree.walk() if node.state == "refused")
    for node, binary in load.found:
        is_driver = node.parent and parse(node.leaf).is_driver
        if is_driver and examine(Path(node.path or ""), load.disk).is_stub:
            yield load.with_hidden_copy(load.observe("stub", node), node)
        if isinstance(load.model, LdSo):
            yield from _on_linux(load, load.model, node, binary)
        elif isinstance(load.model, Dyld):
            yield from _on_macos(load, load.model, node, binary)
    if isinstance(load.model, LdSo):
        yield from _static_tls(load)
        wanted, model = load.model.subject.interpreter, load.model
        lacks_ld_so = model.has_libc and model.glibc.version is None
        if wanted and lacks_ld_so and not model.machine.exists(wanted):
            why = "The shell then says that the program itself does not exist."
            yield replace(load.observe("no-interpreter", load.tree, why), library=wanted)


def unusable(load: Prediction, node: Node) -> Fact:
    assert node.fault and node.fault.sign
    fact = load.observe(node.fault.sign, node, reason=node.fault.reason)
    if load.model.format == "elf" and node.binary and node.binary.truncated:
        fact.evidence.append("ld.so does not check the length, so a load dies of SIGBUS.")
    if node.fault.sign == "architecture" and not node.parent and not load.model.machine.root:
        fact.evidence.append("If it is meant for another machine, give that one's files as --root.")
    return load.with_hidden_copy(fact, node)


def _on_linux(load: Prediction, model: LdSo, node: Node, binary: Binary) -> Iterator[Fact]:
    glibc, is_opened_late = model.glibc, model.subject.kind == "library"
    if binary.executable_stack and is_opened_late:
        node.notes.append("asks for an executable stack, which glibc 2.41 and later refuse")
        is_allowed = _tunables(load).get("glibc.rtld.execstack") == "2"
        is_allowed |= bool(model.program and model.program.executable_stack)
        if glibc.version and glibc.version >= (2, 41) and not is_allowed:
            yield load.observe("executable-stack", node, f"This glibc is {dotted(glibc.version)}.")
    if binary.no_dlopen and is_opened_late and model.first_load(node) is node:
        yield load.observe("no-dlopen", node, "It has the flag DF_1_NOOPEN.")
    if binary.x86_level > 1 and glibc.x86_level and binary.x86_level > glibc.x86_level:
        reason = (
            f"is built for x86-64-v{binary.x86_level}, and this processor is v{glibc.x86_level}"
        )
        yield load.observe("instructions", node, reason=reason)
    is_here = not model.machine.root and not model.blind
    if is_here and os.statvfs(binary.path).f_flag & getattr(os, "ST_NOEXEC", 0):
        yield load.observe("noexec", node, "ld.so cannot map its code.")


def _static_tls(load: Prediction) -> Iterator[Fact]:
    takers = {
        node: binary.tls_size
        for node, binary in load.found
        if binary.static_tls
        and binary.tls_size
        and not SYSTEM_LIBRARY.fullmatch(node.leaf)
        and load.model.first_load(node) is node
    }
    tuned = _tunables(load).get("glibc.rtld.optional_static_tls", "")
    spare = _SPARE_TLS + (int(tuned) - _OPTIONAL_TLS if re.fullmatch("[0-9]{1,18}", tuned) else 0)
    if load.model.subject.kind == "library" and sum(takers.values()) > spare:
        evidence = [
            f"{load.shown(node.path)} takes {size:,} bytes." for node, size in takers.items()
        ]
        largest = max(takers, key=lambda node: takers[node])
        yield load.observe("static-tls", largest, *evidence, f"At most {spare:,} are spare.")


def _tunables(load: Prediction) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in load.model.search_path("GLIBC_TUNABLES"))


def _on_macos(load: Prediction, model: Dyld, node: Node, binary: Binary) -> Iterator[Fact]:
    if model.macos and binary.minimum_os[:2] > model.macos[:2]:
        reason = (
            f"is built for macOS {dotted(binary.minimum_os[:2])}, and this is {dotted(model.macos)}"
        )
        why = "It fails only if it uses something that is new since."
        yield replace(load.observe("newer-system", node, why, reason=reason), is_doubtful=True)
    if binary.architecture == "arm64" and not binary.signed:
        node.notes.append("has no code signature, which Apple's processors require")
        if model.macos:
            yield replace(load.observe("unsigned", node), weight=Weight.WARNING)
    counts = Counter(entry.rstrip("/") for entry in binary.rpaths)
    if repeated := next((x for x in reversed(binary.rpaths) if counts[x.rstrip("/")] > 1), None):
        node.notes.append(f"repeats the run path {repeated}")
        # macOS 15.4 began to refuse any such file, and 26 spares those of an older SDK again.
        is_refused = binary.sdk >= (26,) or (15, 4) <= (model.macos or (15, 4)) < (26,)
        if is_refused and not model.old:
            fact = load.observe("repeated-rpath", node, f"It repeats {repeated}.", word=repeated)
            yield replace(fact, is_doubtful=not model.macos and binary.sdk < (26,))
