"""One predicted load, as the modules that draw facts from it share it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from cudaward_doctor.binaries import Binary
from cudaward_doctor.facts import Basis, Observed, Route, SignName
from cudaward_doctor.host import Host
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.loaders.model import Model
from cudaward_doctor.loaders.tree import Node


@dataclass(frozen=True)
class Prediction:
    model: Model
    tree: Node
    host: Host
    disk: Surroundings  # the host's
    whole_process: bool  # whether we were told all that the process had loaded

    @cached_property
    def found(self) -> list[tuple[Node, Binary]]:
        """What this load adds to the process."""
        nodes = (node for node in self.tree.walk() if node.state == "found")
        return [(node, node.binary) for node in nodes if node.binary]

    def shown(self, path: str | None) -> str:
        return self.host.seen(path or "")

    def provenance(self, node: Node) -> str:
        first, path = self.model.first_load(node), self.shown(node.path)
        if first.parent is None:
            return f"{path} is loaded as {first.rule}."
        return f"{first.parent.leaf} asks for {first.name}, and gets {path} [{first.rule}]."

    def route(self, node: Node) -> Route:
        first = self.model.first_load(node)
        if first.rule == self.model.variable:
            return "search-path"
        if first.parent is None:
            return "preload"
        return "run-path" if first.rule.startswith(("RPATH", "named")) else "default"

    def serves_nothing_else(self, node: Node) -> bool:
        """Whether this load takes no other library from that file's folder."""
        others = {Path(each.path or "").parent for each, _ in self.found if each.leaf != node.leaf}
        return Path(node.path or "").parent not in others

    def observe(self, sign: SignName, node: Node, *evidence: str, **fields: str) -> Observed:
        fact = Observed(self.host, Basis.PREDICTED, node.path, sign=sign, fields=fields)
        fact.evidence = [*[self.provenance(node)] * bool(node.parent), *evidence]
        return fact

    def with_hidden_copy(self, fact: Observed, node: Node) -> Observed:
        """Adds the sound copy that the search would come to next."""
        for _, hidden in islice(self.model.shadowed_by(node), 1) if node.parent else ():
            where = f"{self.shown(hidden.path)} [{hidden.rule}]"
            fact.evidence.append(f"It hides {where}, which is sound.")
            if node.rule == self.model.variable:
                fact.better, fact.route = hidden.path, "search-path"
                fact.can_drop_folder = self.serves_nothing_else(node)
        return fact
