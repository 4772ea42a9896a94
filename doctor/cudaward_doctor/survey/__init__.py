"""The bare `cudaward doctor`: this machine and this environment.

inventory    every CUDA library on disk, and which the loader would take
choice       which of them to try
first_use    a first call in each, its facts and its fixes (probes runs probe_child for it)
fit          whether the installed packages fit this machine and one another
record       the result, as a dictionary and as tables
"""

import errno
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from cudaward_doctor import hardware, ranking, toolkits
from cudaward_doctor.facts import Fact
from cudaward_doctor.host import Host
from cudaward_doctor.installed import builds, compilers, names, places
from cudaward_doctor.installed.surroundings import Surroundings, is_python, surroundings_of
from cudaward_doctor.sources import kernel, libraries
from cudaward_doctor.survey import choice, fit, inventory
from cudaward_doctor.survey.first_use import FirstUse
from cudaward_doctor.survey.probes import Prober
from cudaward_doctor.survey.record import Survey
from cudaward_proto.report import Report

__all__ = ["Survey", "examine"]

_STEP_SECONDS = 30.0


def examine(
    env: Mapping[str, str],
    python: str | None,
    progress: Callable[[str], None],
    *,
    timeout: float = _STEP_SECONDS,
    root: Path = Path("/"),
    announce: Callable[[str], None] | None = None,
) -> Survey:
    """`python` is the interpreter whose packages count. `timeout` is for each step of loading.

    Under another `root`, only the system's own files are read from there.
    Fixes that install packages are tried only if there is an `announce` to tell of downloads.
    OSError if `python` is some other program.
    """
    if python and not is_python(python, env):
        raise OSError(errno.ENOEXEC, "not a Python interpreter", python)
    progress("looking for CUDA's libraries")
    disk = surroundings_of(env, python, root)
    host = Host.of(disk)
    with ThreadPoolExecutor(1) as background:
        compiling = background.submit(compilers.compiler_of, disk)
        entries, frameworks = inventory.take(disk), builds.frameworks(disk)
        first_use = FirstUse(Prober(timeout, progress), disk, entries, announce)
        probes = [driver := first_use.driver()]
        if gpus := driver.facts.get("gpus"):
            host.driver_cuda = names.numbers(driver.facts.get("version", ""))
            host.capability = tuple(gpus[0].get("capability", ()))
            host.traits |= {"gpu-present": "", "driver-works": ""}
            host.traits.pop("no-gpu", None)
        toolkit = _toolkit(host, disk)
        chosen = toolkit if isinstance(toolkit, toolkits.Toolkit) else None
        for targets in choice.rounds(entries, chosen, disk):
            probes += first_use.libraries(targets)
        progress("asking nvcc to compile a kernel")
        compiler = compiling.result()
    facts = [*inventory.facts(entries, host), *fit.facts(frameworks, entries, host)]
    facts += filter(None, [kernel.mac_driver(host)])
    # Wheels bring an nvcc along for its other tools, and nobody runs it.
    if compiler and (compiler.on_path or any(each.name == "pycuda" for each in frameworks)):
        facts += libraries.refusal_of_nvcc(host, compiler)
    verdicts = [*(each for probe in probes for each in probe.verdicts), *ranking.read(facts)]
    unchosen = "none, with no working GPU"
    if isinstance(toolkit, Fact):
        # A machine whose own CUDA works is not ill because cudaward's worker would want another.
        passed = {each.target.library for each in probes if not each.verdicts}
        is_served = passed >= {"cudart", "cublas"} or any(not x.cpu_only for x in frameworks)
        why = ranking.read([toolkit])[0]
        verdicts += [why] * (not is_served or why.cause.name == "gpu-unsupported")
        unchosen = why.summary
    ranked = ranking.rank(verdicts)
    of_first = (x for x in probes for each in x.verdicts if each.fact is ranked[0].fact)
    first = next(of_first, None)
    report = Report(ranking.findings(ranked), (first or probes[-1]).outcome.loader)
    return Survey(
        report=replace(report, crash=first.crash, step=first.step) if first else report,
        python=disk.python,
        cards=hardware.cards(root),
        kernel_module=hardware.kernel_module(root),
        device_nodes=hardware.device_nodes(root),
        libraries=entries,
        compiler=compiler,
        frameworks=frameworks,
        probes=probes,
        toolkit=str(chosen or unchosen),
    )


def _toolkit(host: Host, disk: Surroundings) -> toolkits.Toolkit | Fact | None:
    """The worker's choice, or why it would have none. Neither, with no GPU to choose for."""
    if len(host.driver_cuda) < 2 or not host.capability:
        return None
    driver = 1000 * host.driver_cuda[0] + 10 * host.driver_cuda[1]
    capability = host.capability[0], host.capability[1]
    return toolkits.search(disk, places.wheel_folders(disk), driver, capability)
