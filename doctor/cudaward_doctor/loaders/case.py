"""One inspection's facts, as the modules that name causes share them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from cudaward_doctor import installed
from cudaward_doctor.binaries import Binary
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.loaders.model import Model
from cudaward_doctor.loaders.tree import Node
from cudaward_proto.report import Fix


@dataclass(frozen=True)
class Case:
    model: Model
    tree: Node
    around: Surroundings
    whole_process: bool  # whether we were told all that the process had loaded

    @cached_property
    def found(self) -> list[tuple[Node, Binary]]:
        """What this load adds to the process."""
        nodes = (node for node in self.tree.walk() if node.state == "found")
        return [(node, node.binary) for node in nodes if node.binary]

    def shown(self, path: str | None) -> str:
        """A local path as the user of that machine would type it."""
        assert path
        tidy = os.path.normpath(path)
        is_same = self.model.machine.real(tidy) == self.model.machine.real(path)
        return self.model.entry(tidy if is_same else path)

    def provenance(self, node: Node) -> str:
        first, path = self.model.first_load(node), self.shown(node.path)
        if first.parent is None:
            return f"{path} is loaded as {first.rule}."
        return f"{first.parent.leaf} asks for {first.name}, and gets {path} [{first.rule}]."

    def copies(self, node: Node) -> Iterator[tuple[Binary, str]]:
        """Sound files of this name elsewhere on disk, with their local paths."""
        near = (Path(node.parent.path),) if node.parent and node.parent.path else ()
        around = replace(self.around, near=self.around.near + near)
        for copy in installed.copies_of(node.leaf, around):
            is_same_name = self.model.key(copy.path.name) == self.model.key(node.leaf)
            if is_same_name and not copy.fault and not copy.is_stub:
                binary, fault = self.model.examine(str(copy.path))
                if binary and not fault:
                    yield binary, str(copy.path)

    def owner(self, path: str | None) -> str:
        """The package that has this file, or else the file's name."""
        assert path
        owner = installed.owner_of(path, self.around)
        return f"{owner.name} {owner.version}" if owner else os.path.basename(path)

    def prefer(self, loser: Node, better: str, is_reached: bool) -> Fix:
        """How to have `better` loaded. `is_reached` says that the search comes to it later."""
        model, rule = self.model, self.model.first_load(loser).rule
        assert loser.path
        others = (node.path for node, _ in self.found if node.path and node.leaf != loser.leaf)
        is_needed = os.path.dirname(loser.path) in map(os.path.dirname, others)
        if rule == model.variable and is_reached and (better == loser.path or not is_needed):
            text = f"Take {self.shown(os.path.dirname(loser.path))} off {model.variable}."
            return Fix(text, env=model.path_without(loser.path))
        if model.format == "pe" and rule != model.variable:
            return Fix(f"Replace {self.shown(loser.path)} with {self.shown(better)}.")
        if model.format == "elf" and (
            rule.startswith(("RPATH", "named")) or not self.model.first_load(loser).parent
        ):
            kept = [
                p for p in model.preloads() if os.path.basename(p) != os.path.basename(loser.path)
            ]
            text = f"Preload {self.shown(better)}: {model.variable} cannot outrank that rule."
            return Fix(text, env={"LD_PRELOAD": ":".join([self.shown(better), *kept])})
        folder = os.path.normpath(os.path.dirname(better))
        text = f"Put {self.shown(folder)} first on {model.variable}."
        return Fix(text, env=model.path_with(folder, first=True))
