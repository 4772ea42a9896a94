"""Whether the program could have had a GPU: the driver's answer, and the framework's."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import hardware
from cudaward_doctor.facts import Basis, CpuBuild, Fact, Weight
from cudaward_doctor.host import Host, Trait
from cudaward_doctor.installed import commands, names, variables
from cudaward_doctor.releases import driver_file
from cudaward_doctor.replay.run import GPU_WORDS, Answer, Run, loaded_by
from cudaward_doctor.sources import observed
from cudaward_doctor.watch.records import Outcome

_PROBE = Path(__file__).with_name("driver_probe.py")
_PROBE_SECONDS = 30
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_OF_THE_VARIABLE: Sequence[Trait] = ("chosen", "hidden")
_STUB, _TOO_OLD, _NO_DEVICE = 34, 35, 100
_FRAMEWORK_FILE = re.compile(
    r"-packages/(torch|tensorflow|jax|onnxruntime|paddle|mxnet|faiss|xgboost|llama_cpp)(lib|_core)?/"
)
_NOT_INITIALISED = re.compile(
    r"(?i)not.initiali[sz]ed|initiali[sz]ation error|\bcu[a-z_]+\b[^\n\d]{0,30}\b3\b(?!\.)"
)
_CLOSED_NODE = re.compile(
    r"(?m)^(?=.*(Permission denied|Operation not permitted)).*?(?P<node>/dev/nvidia[\w/-]*).*"
)


def facts(run: Run) -> Iterator[Fact]:
    users = [process for process in run.processes if _library(process, "cuda")]
    is_working = any(answer.gpus for answer in run.notes.answers) and not run.went_without_gpu
    if users and not is_working:
        yield from _of_driver(run, next(filter(run.has_failed, users), users[-1]))
    yield from _of_builds(run, has_driver=bool(users))


def unexplained(run: Run) -> Iterator[Fact]:
    """A framework sees no GPU, and nothing else has said why."""
    blind = (x for x in run.notes.answers if x.gpus == 0 or x.is_built_for_gpus is False)
    if (answer := next(blind, None)) is None:
        return
    host, name = run.host(run.root), answer.framework
    said = [f"{name} sees no GPU.", *filter(None, [answer.refusal[:300]])]
    if answer.is_built_for_gpus is False:
        said.append(f"This {name} is built without CUDA, too.")
    if host.shows("hidden"):
        yield observed(host, Basis.PROBED, "no-device", None, *said)
    elif sign := _sign_of_a_gpu(run, run.root):
        fact = observed(host, Basis.PROBED, "sees-no-gpu", None, *said, sign, framework=name)
        yield replace(fact, weight=Weight.SYMPTOM)
    else:
        yield _no_gpu_here(host, *said)


def _no_gpu_here(host: Host, *evidence: str) -> Fact:
    traits = {trait: line for trait, line in host.traits.items() if trait not in _OF_THE_VARIABLE}
    fact = observed(replace(host, traits=traits), Basis.PROBED, "no-device", None, *evidence)
    return replace(fact, weight=Weight.BACKGROUND)


def _library(process: Outcome, stem: str) -> str | None:
    """The runtime closes a driver that it cannot use, so one that was ever loaded counts."""
    mapped = (path for load in process.loads if not load.failed for path in load.mapped)
    named = (path for path in (*loaded_by(process), *mapped) if stem in os.path.basename(path))
    return next((path for path in named if names.parse(path).stem == stem), None)


def _first_calls(env: Mapping[str, str], driver: str, runtime: str | None = None) -> dict[str, int]:
    """Empty if the driver does not load, crashes or hangs."""
    command = [sys.executable, "-I", "-S", str(_PROBE), driver, *filter(None, [runtime])]
    return commands.json_from(command, env, _PROBE_SECONDS) or {}


def _as_the_driver_saw(run: Run, process: Outcome) -> Mapping[str, str]:
    """The driver reads its variables at its first call, and the program may have set them."""
    env, value = run.environment(process), process.stacks.variables.get(_VISIBLE)
    is_apart = run.has_own_bug or process.signal or process.hung
    return env if value is None or is_apart else {**env, _VISIBLE: value}


def _of_driver(run: Run, process: Outcome) -> Iterator[Fact]:
    from cudaward_doctor import first_calls
    from cudaward_doctor.installed.copies import copies_of

    driver, runtime = _library(process, "cuda"), _library(process, "cudart")
    assert driver is not None
    env = _as_the_driver_saw(run, process)
    said = _first_calls(env, driver, runtime) if run.may_probe and not process.hung else {}
    status = said.get("cuInit", _STUB if "/stubs/" in driver else None)
    asked = (
        f"in a process of its own, cuInit gives {status}" if said else "it is in a folder of stubs"
    )
    disk = replace(run.surroundings(process), env=env)
    host = replace(Host.of(disk), driver=driver, in_use=run.host(process).in_use)
    if version := said.get("cuDriverGetVersion"):
        host.driver_cuda = version // 1000, version % 1000 // 10
    if status == _STUB and not run.failed and host.shows("no-gpu"):
        others = copies_of(Path(driver_file()).name, disk)
        if all(x.is_stub or x.fault or x.real == disk.real(driver) for x in others):
            # The stub did no harm: without it there would be no driver, and no GPU to drive.
            yield _no_gpu_here(host, f"The only driver is {driver}, a toolkit's stub.")
            return
    if status and status != _STUB and (closed := _CLOSED_NODE.search(run.root.output)):
        host, line = replace(host, driver=None), f"Output: {closed[0][:300]}"
        yield observed(host, Basis.PROBED, "device-closed", closed["node"], line)
    elif status in (_NO_DEVICE, 101) or said.get("cuDeviceGetCount") == 0:
        yield _hidden(run, process, host, asked) or _no_device(run, process, host, asked)
    elif status:
        yield first_calls.status(host, driver, f"CUDA error {status}", asked)
    elif runtime and said.get("cudaGetDeviceCount") == _TOO_OLD:
        cuda = names.dotted(host.driver_cuda)
        asked = f"it supports CUDA {cuda}, and {runtime} refuses it with status 35"
        yield first_calls.status(host, driver, f"CUDA error {_TOO_OLD}", asked)
    elif status == 0:
        run.driver = driver
        yield from _forks(run, driver)


def _hidden(run: Run, process: Outcome, host: Host, asked: str) -> Fact | None:
    if _VISIBLE not in host.env or host.driver is None:
        return None
    said = _first_calls(variables.applied(host.env, {_VISIBLE: None}), host.driver)
    if said.get("cuInit") != 0 and not host.shows("hidden"):
        return None
    host = replace(host, traits={**host.traits, "hidden": ""})
    fact = observed(host, Basis.PROBED, "no-device", None, f"{host.driver}: {asked}")
    if count := said.get("cuDeviceGetCount"):
        fact.evidence.append(f"Without the variable it sees {count}.")
    if run.environment(process).get(_VISIBLE) != host.env[_VISIBLE]:
        fact.fields["set by"] = "the program itself, in its code or its settings"
    elif run.env.get(_VISIBLE) != host.env[_VISIBLE]:
        fact.fields["set by"] = "the command, for a program that it starts"
    return fact


def _no_device(run: Run, process: Outcome, host: Host, asked: str) -> Fact:
    from cudaward_doctor import first_calls

    assert host.disk and host.driver
    unhidden = variables.applied(host.env, {_VISIBLE: None})
    plain = replace(Host.of(replace(host.disk, env=unhidden)), driver=host.driver)
    fact = first_calls.status(plain, host.driver, f"CUDA error {_NO_DEVICE}", asked)
    is_harmless = (not run.has_failed(process) or run.has_own_bug) and host.shows("no-gpu")
    return replace(fact, weight=Weight.BACKGROUND) if is_harmless else fact


def _forks(run: Run, driver: str) -> Iterator[Fact]:
    """The driver is sound, but it refuses a process that was forked after cuInit."""
    forks = (each for each in run.root.descendants if each.is_fork and driver in loaded_by(each))
    heirs = [fork for fork in forks if not any(driver in load.mapped for load in fork.loads)]
    is_said = bool(_NOT_INITIALISED.search(run.last_words))
    failed = [heir for heir in heirs if heir.exit_status and not run.has_own_bug]
    if heirs and (is_said or failed):
        pid = (failed or heirs)[0].pid
        evidence = [
            f"Process {pid} is a fork, with no exec, of one that had loaded {driver}.",
            "The same driver starts well in a new process.",
        ]
        fact = observed(run.host(run.root), Basis.PROBED, "forked", None, *evidence)
        yield fact if is_said else replace(fact, weight=Weight.SUSPECT)


def _of_builds(run: Run, *, has_driver: bool) -> Iterator[Fact]:
    """A build without CUDA is a fault only if a GPU was wanted of it, or is there to be had."""
    answers = {answer.framework: answer for answer in run.notes.answers}
    for name, process, wants_gpu in _frameworks_in_use(run):
        answer = answers.get(name)
        if answer and (answer.gpus or answer.is_built_for_gpus):
            continue
        fact = _cpu_build(run.host(process), name, answer)
        if fact is None or (has_driver and not wants_gpu and not answer):
            continue
        sign = _sign_of_a_gpu(run, process)
        is_unmeant = fact.framework and fact.framework.displaced_gpu_build
        if wants_gpu or sign or is_unmeant or run.modules == (name,):
            fact.evidence += filter(None, [sign])
            yield replace(fact, weight=Weight.ERROR if wants_gpu else Weight.WARNING)
            if not sign and not wants_gpu:
                yield _no_gpu_here(fact.host)


def _frameworks_in_use(run: Run) -> Iterable[tuple[str, Outcome, bool]]:
    """Each, a process that had it, and whether that failed for want of a GPU."""
    uses = {}
    for process in run.processes:
        wants_gpu = run.has_failed(process) and bool(GPU_WORDS.search(run.last_words))
        in_use = {answer.framework for answer in run.notes.answers if process is run.root}
        mentions = [*loaded_by(process), run.last_words if wants_gpu else ""]
        in_use.update(found[1] for text in mentions for found in _FRAMEWORK_FILE.finditer(text))
        program = process.program and process.program.command[:1]
        for name in sorted(in_use):  # one process stands for all the workers of its program
            uses[name, program, wants_gpu] = name, process, wants_gpu
    return uses.values()


def _cpu_build(host: Host, name: str, answer: Answer | None) -> CpuBuild | None:
    from cudaward_doctor.sources import packages

    if (framework := packages.framework_of(host, name)) and framework.cpu_only:
        return packages.cpu_build(host, framework)
    if answer and answer.is_built_for_gpus is False:
        return CpuBuild(host, Basis.PROBED, module=name, evidence=[f"{name} says so when asked."])
    return None


def _sign_of_a_gpu(run: Run, process: Outcome) -> str | None:
    env = run.environment(process)
    if gpus := hardware.nvidia_gpus():
        return f"{gpus[0]}."
    if not run.may_probe:
        return None
    if commands.run(["nvidia-smi", "-L"], env, _PROBE_SECONDS)[0] == 0:
        return "nvidia-smi works."
    count = _first_calls(env, driver_file()).get("cuDeviceGetCount")
    return f"The driver works, and sees {count} GPU{'s' * (count > 1)}." if count else None
