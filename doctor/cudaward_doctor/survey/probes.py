"""Runs the probe in a watched child, with a deadline for each of its steps."""

import json
import os
import select
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from cudaward_doctor.ranking import Verdict
from cudaward_doctor.toolkits import builtins_of
from cudaward_doctor.watch import Outcome, WatchedProcess
from cudaward_proto.report import Crash

# The child runs our interpreter with our path, whatever the user's variables say of theirs.
# It is run as a file, since importing this package would load far more than it needs.
_START = (
    "import runpy, sys; sys.path[:] = sys.argv[3:]; runpy.run_path(sys.argv[2], {}, '__main__')"
)
_CHILD = str(Path(__file__).with_name("probe_child.py"))
_REAP_SECONDS = 15.0  # a process that is stuck in the driver may never die


@dataclass(frozen=True)
class Target:
    library: str  # a key of the kernels' table: "cuda", "cublas"
    path: str  # or a name for the loader to search for

    @property
    def files(self) -> list[str]:
        """NVRTC 13.0 cannot find its own builtins, so every program has to load them for it."""
        builtins = builtins_of(Path(self.path)) if self.library == "nvrtc" else []
        return [*map(str, builtins), self.path]


@dataclass(frozen=True)
class Probe:
    target: Target
    outcome: Outcome  # of the child, which may have tried others too
    step: str  # the last that was begun
    facts: dict[str, Any] = field(default_factory=dict)  # from probe_child
    died: bool = False
    verdicts: list[Verdict] = field(default_factory=list)  # ranked, once it has been judged
    crash: Crash | None = None

    @property
    def failed(self) -> bool:
        is_impostor = "lacks" in self.facts and not self.facts.keys() & {"version", "did", "gpus"}
        errors = self.facts.keys() & {"refusal", "status", "wrong"}
        return self.died or is_impostor or bool(errors) or self.facts.get("gpus") == []

    @property
    def file(self) -> str:
        """The one that was loaded, where the target gave only a name."""
        loaded = self.outcome.loader.loaded if self.outcome.loader else []
        named = (path for path in loaded if os.path.basename(path) == self.target.path)
        return next(named, self.target.path)


@dataclass(frozen=True)
class Prober:
    timeout: float
    progress: Callable[[str], None]

    def run(
        self, targets: Sequence[Target], env: Mapping[str, str], *, calls: bool = True
    ) -> list[Probe]:
        """One child tries them in order. It goes no further than its first error, or its death."""
        reading, writing = os.pipe()
        files = [(each.library, *each.files) for each in targets]
        plan = json.dumps({"pipe": writing, "calls": calls, "targets": files})
        command = [sys.executable, "-I", "-S", "-c", _START, plan, _CHILD, *filter(None, sys.path)]
        ends: SimpleQueue[Outcome] = SimpleQueue()
        step, finished = "start Python", []
        with tempfile.TemporaryDirectory(prefix="cudaward-") as scratch, open(reading, "rb", 0):
            try:
                process = WatchedProcess(
                    command,
                    env=env,
                    cwd=os.getcwd(),
                    scratch=Path(scratch),
                    on_end=ends.put,
                    pass_fds=[writing],
                )
            finally:
                os.close(writing)
            try:
                for news in self._news(reading, process):
                    if "done" in news:
                        finished.append((step, news["done"]))
                    elif news["step"]:
                        step = news["step"]
                        self.progress(f"{os.path.basename(news['library'])}: {step}")
                outcome = ends.get(timeout=_REAP_SECONDS)
            except Empty:
                outcome = Outcome(None, None, hung=True)
            finally:
                process.kill()
        probes = [Probe(t, outcome, *result) for t, result in zip(targets, finished, strict=False)]
        if probes and probes[-1].failed:
            return probes
        return probes + [Probe(t, outcome, step, died=True) for t in targets[len(probes) :][:1]]

    def _news(self, pipe: int, process: WatchedProcess) -> Iterator[dict[str, Any]]:
        pending = b""
        while select.select([pipe], [], [], self.timeout)[0]:
            if not (data := os.read(pipe, 1 << 16)):
                return
            *lines, pending = (pending + data).split(b"\n")
            yield from map(json.loads, lines)
        process.end_as_hung()
