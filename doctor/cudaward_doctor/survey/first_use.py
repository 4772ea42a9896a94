"""Makes a first call in the driver and then in each library, and tries the fix for each failure."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cudaward_doctor import crashes, first_calls, ranking, replay
from cudaward_doctor.facts import Basis, Clash, Fact, Module, Shadowed, Unresolved, Weight
from cudaward_doctor.host import Host
from cudaward_doctor.installed import variables
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.releases import driver_file
from cudaward_doctor.sources import observed
from cudaward_doctor.survey.inventory import Entry, lookup
from cudaward_doctor.survey.probes import Probe, Prober, Target
from cudaward_doctor.trials import Rerun, Trier

DRIVER = Target("cuda", driver_file())


@dataclass
class FirstUse:
    prober: Prober
    disk: Surroundings
    entries: list[Entry]
    announce: Callable[[str], None] | None
    _before: list[Target] = field(default_factory=list)  # what every child starts with
    _calls: bool = True

    def driver(self) -> Probe:
        [probe] = self._run([DRIVER], self.disk.env)
        judged = self._judged(probe)
        self._before = [] if probe.failed else [DRIVER]
        # Each library would call into a driver that dies, and be blamed for it.
        self._calls = not probe.died
        return judged

    def libraries(self, targets: Sequence[Target]) -> Iterator[Probe]:
        """All in one child, as a program has them. After a failure, another child has the rest."""
        while targets:
            probes = self._run(targets, self.disk.env)
            for index, probe in enumerate(probes):
                yield self._judged(probe, company=targets[:index])
            if probes[-1].target == DRIVER:
                return
            targets = targets[len(probes) :]

    def _run(self, targets: Sequence[Target], env: Mapping[str, str]) -> list[Probe]:
        """The targets' probes; or only the driver's, if that fails after all."""
        probes = self.prober.run([*self._before, *targets], env, calls=self._calls)
        return probes[:1] if self._before and probes[0].failed else probes[len(self._before) :]

    def _judged(self, probe: Probe, company: Sequence[Target] = ()) -> Probe:
        if not probe.failed:
            return probe
        facts, host = _facts(probe, self.disk), Host.of(self.disk)
        crash = crashes.crash_of(probe.outcome, facts[-1].library) if probe.died else None
        path, spare = probe.target.path, self._spare_copy(probe.target.path)
        if rival := self._rival(probe, company):
            evidence = [f"They are {path} and {rival.path}."]
            facts.insert(0, Clash(host, Basis.PROBED, rival.path, victim=path, evidence=evidence))
        elif spare and os.path.dirname(path) in variables.entries(host.env, host.variable):
            fact = Shadowed(
                host, Basis.PROBED, path, user="a program", better=spare, route="search-path"
            )
            facts.append(replace(fact, can_drop_folder=True, weight=Weight.SUSPECT))

        def rerun(changes: variables.Changes, _: Module | None) -> Rerun:
            env, target = variables.applied(self.disk.env, changes), probe.target
            if spare and os.path.dirname(path) not in variables.entries(env, host.variable):
                target = replace(target, path=spare)
            again = self._run([target], env)[-1]
            left = _facts(again, replace(self.disk, env=env)) if again.failed else []
            return Rerun(ranking.rank(ranking.read(left)), again.failed)

        trier = Trier(self.disk.env, rerun, self.prober.progress, self.announce)
        verdicts = ranking.rank(trier.run(ranking.read(facts)))
        for verdict in verdicts:
            is_lack = verdict.cause.name in ("no-device", "driver-missing")
            if is_lack and not host.shows("gpu-present"):
                verdict.weight = Weight.BACKGROUND  # that there is no GPU here is no news
            elif verdict.weight is not Weight.SYMPTOM:  # no other library's fault explains it
                verdict.weight, verdict.fact.basis = Weight.ERROR, Basis.PROBED
        return replace(probe, verdicts=verdicts, crash=crash)

    def _rival(self, probe: Probe, company: Sequence[Target]) -> Target | None:
        """The one beside which it fails, if it works alone. A hang would cost its time each try."""
        env = self.disk.env
        if not company or probe.outcome.hung or self._run([probe.target], env)[-1].failed:
            return None
        pairs = ((other, self._run([other, probe.target], env)) for other in company)
        return next((other for other, both in pairs if len(both) == 2 and both[1].failed), None)

    def _spare_copy(self, path: str) -> str | None:
        """Another sound file of the same name."""
        copies = (entry.copy for entry in self.entries if entry.is_usable and os.sep in path)
        namesakes = (copy for copy in copies if copy.path.name == os.path.basename(path))
        return next((str(x.path) for x in namesakes if x.real != self.disk.real(path)), None)


def _facts(probe: Probe, disk: Surroundings) -> list[Fact]:
    host, said, file, outcome = Host.of(disk), probe.facts, probe.file, probe.outcome
    if probe.died:
        library = file if probe.step != "start Python" else None
        death = crashes.death_of(outcome, host, step=probe.step, loading=True, library=library)
        return [*replay.analyse_death(outcome, disk.env, disk.sys_path), death]
    if "refusal" in said:
        # The loader may have found it by name, and then refused it.
        found = file if os.sep in file else lookup(file, disk).path
        return first_calls.refusal(host, found or said["refusal"][0], said["refusal"][1])
    if "wrong" in said:
        return [observed(host, Basis.PROBED, "wrong-answer", file, said["wrong"])]
    if said.get("gpus") == []:
        return [observed(host, Basis.PROBED, "no-device", None, "It counts no GPU.")]
    if "status" not in said:
        fact = Unresolved(host, Basis.PROBED, file, user=None, symbols=said["lacks"])
        return [replace(fact, evidence=[f"It does not define {said['lacks'][0]}."])]
    path, status, message = said["status"]
    host.driver = replace(probe, target=DRIVER).file
    path = host.driver if path == DRIVER.path else path
    lookups = outcome.loader.failed_lookups if outcome.loader else []
    return [first_calls.status(host, path, status, message, lookups)]
