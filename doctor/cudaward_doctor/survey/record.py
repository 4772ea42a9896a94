"""What a survey found, as a dictionary and as tables."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cudaward_doctor.hardware import Card
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.builds import Framework
from cudaward_doctor.installed.compilers import Compiler
from cudaward_doctor.sources.kernel import release_of_driver
from cudaward_doctor.survey.choice import LIBRARIES
from cudaward_doctor.survey.inventory import Entry
from cudaward_doctor.survey.probes import Probe
from cudaward_proto.report import Report
from cudaward_proto.text import byte_size

Table = list[list[str]]  # the header row comes first

_PROBED = ("cuda", *LIBRARIES)


@dataclass(frozen=True)
class Survey:
    report: Report
    python: str | None
    cards: list[Card]
    kernel_module: str | None
    device_nodes: dict[Path, bool]
    libraries: list[Entry]
    compiler: Compiler | None
    frameworks: list[Framework]
    probes: list[Probe]  # the driver's first
    toolkit: str  # the one that cudaward's worker would use, or why there is none

    @property
    def gpus(self) -> list[dict[str, Any]]:
        return list(self.probes[0].facts.get("gpus", []))

    @property
    def driver_library(self) -> str | None:
        file = self.probes[0].file
        return file if os.sep in file and os.path.exists(file) else None

    def to_dict(self) -> dict[str, Any]:
        compiler, library = self.compiler, self.driver_library
        return {
            **self.report.to_dict(),
            "python": self.python,
            "gpus": self.gpus,
            "pci": [asdict(card) for card in self.cards],
            "driver": {
                "kernel_module": self.kernel_module,
                "library": library,
                "library_version": library and release_of_driver(library),
                "cuda": self.probes[0].facts.get("version"),
                "device_nodes": {str(node): is_open for node, is_open in self.device_nodes.items()},
            },
            "toolkit": self.toolkit,
            "libraries": [entry.to_dict() for entry in self.libraries],
            "compiler": compiler
            and {**asdict(compiler), "release": names.dotted(compiler.release)},
            "frameworks": [
                {
                    "name": each.name,
                    "version": each.version,
                    "distribution": each.distribution.name,
                    "cuda": each.cuda,
                    "cpu_only": each.cpu_only,
                    "evidence": each.evidence,
                    "needs": list(each.needs),
                    "overwritten": [str(other) for other in each.overwritten],
                }
                for each in self.frameworks
            ],
            "probes": [
                {
                    "library": _title(each.target.library),
                    "path": each.file,
                    "version": each.facts.get("version"),
                    "ok": not each.verdicts,
                    "step": each.step,
                    "result": _outcome(each),
                    "crash": each.crash and asdict(each.crash),
                }
                for each in self.probes
            ],
        }

    def sections(self, verbose: bool) -> list[tuple[str, Table]]:
        """Without `verbose`, copies are listed only where there is a contest or a flaw."""
        copies = self.libraries if verbose else self._notable()
        left_out = len(self.libraries) - len(copies)
        title = "Copies" + (f" ({left_out} more with --verbose)" if left_out else "")
        tables = [
            ("Machine", self._machine(verbose)),
            ("First calls", self._calls(verbose)),
            ("Frameworks", self._frameworks(verbose)),
            (title, _copies(copies, verbose)),
        ]
        return [(title, table) for title, table in tables if len(table) > 1]

    def _machine(self, verbose: bool) -> Table:
        rows = [["part", "state"]]
        for ordinal, gpu in enumerate(self.gpus):
            facts = [gpu["name"]]
            if "memory" in gpu:
                facts += [f"capability {names.dotted(gpu['capability'])}", byte_size(gpu["memory"])]
            rows.append([f"GPU {ordinal}", ", ".join(facts)])
        if verbose or not self.gpus:
            for card in self.cards:
                holder = card.bound_to or "no driver"
                rows.append([f"PCI {card.address}", f"{card.model}, held by {holder}"])
        if len(rows) == 1:
            rows.append(["GPU", "none found"])
        rows.append(["kernel module", self.kernel_module or "not loaded"])
        library = self.driver_library
        rows.append(["driver library", os.path.realpath(library) if library else "not loaded"])
        if verbose and self.device_nodes:
            nodes = (
                n.name + " (closed)" * (not is_open) for n, is_open in self.device_nodes.items()
            )
            rows.append(["device files", ", ".join(nodes)])
        rows.append(["cudaward's toolkit", self.toolkit])
        if compiler := self.compiler:
            where = compiler.nvcc + " (not on PATH)" * (not compiler.on_path)
            verdict = compiler.complaint or "compiled a kernel"
            rows.append(["nvcc", f"{names.dotted(compiler.release) or '?'} at {where}: {verdict}"])
            rows.append(["host compiler", compiler.host_banner or f"{compiler.host} does not run"])
        else:
            rows.append(["nvcc", "none found"])
        if verbose and self.python:
            rows.append(["Python", self.python])
        return rows

    def _calls(self, verbose: bool) -> Table:
        rows = [["library", "version", "result", "file"]]
        for library in _PROBED:
            probes = [each for each in self.probes if each.target.library == library]
            rows += [[_title(library), self._version(x), _outcome(x), x.file] for x in probes]
            if not probes:
                has_copy = any(entry.copy.name.stem == library for entry in self.libraries)
                rows.append([_title(library), "", "not tried" if has_copy else "not found", ""])
        is_contested = len(rows) > len(LIBRARIES) + 2
        return rows if verbose or is_contested else [row[:-1] for row in rows]

    def _version(self, probe: Probe) -> str:
        if stated := probe.facts.get("version"):
            return f"CUDA {stated}" if probe.target.library == "cuda" else str(stated)
        if probe.target.library == "cuda":
            return release_of_driver(probe.file) or ""
        entries = (entry for entry in self.libraries if str(entry.copy.path) == probe.file)
        return next((entry.copy.version for entry in entries), "")

    def _frameworks(self, verbose: bool) -> Table:
        rows = [["framework", "package", "built for", "how that is known"]]
        for each in self.frameworks:
            rivals = "".join(f", over {other}" for other in each.overwritten)
            rows.append([each.name, f"{each.distribution}{rivals}", each.build, each.evidence])
        return rows if verbose else [row[:-1] for row in rows]

    def _notable(self) -> list[Entry]:
        stems = [e.copy.name.stem for e in self.libraries if not e.copy.name.is_private]
        contested = {stem for stem in _PROBED if stems.count(stem) > 1}
        return [
            entry
            for entry in self.libraries
            if entry.copy.fault
            or (entry.rule and not entry.is_usable)
            or entry.copy.name.stem in contested
        ]


def _copies(entries: list[Entry], verbose: bool) -> Table:
    def order(entry: Entry) -> tuple[int, str, bool]:
        component = catalog.component_of(entry.copy.name)
        rank = catalog.COMPONENTS.index(component) if component else -1
        return rank, entry.copy.name.stem, entry.rule is None

    rows = [["file", "version", "built for", "owner", "in a search by name"]]
    for entry in sorted(entries, key=order):
        copy, owner = entry.copy, str(entry.owner or "")
        architectures = ", ".join(copy.architectures)
        rows.append([str(copy.path), copy.version, architectures, owner, entry.standing])
    return rows if verbose else [[row[0], *row[3:]] for row in rows]


def _title(library: str) -> str:
    component = catalog.component_of(names.parse(library))
    return component.title if component else "driver"


def _outcome(probe: Probe) -> str:
    if probe.verdicts:
        return f"failed to {probe.step} [{probe.verdicts[0].cause.name}]"
    return str(probe.facts.get("did", "loaded"))
