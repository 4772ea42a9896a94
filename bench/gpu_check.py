"""The GPU check: the suite on a real GPU, then the benchmarks, then a short table.

Naming one part (suite, gpu or gpu_programs) gives it all the time.
It needs no network and no installation: only the packages that docs/testing.md lists.
"""

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("cli", "client", "daemon", "doctor", "kernels", "launchd", "proto")
# The driver's facts go first, in case the time runs out.
ON_THE_DEVICE = ("kernels", "xp", "own_code", "actors/test_data.py", "client", "nn", "daemon")
LOAD_SECONDS, GRACE_SECONDS = 30, 10
SECONDS = {"suite": 110, "gpu": 140, "gpu_programs": 270}  # with the rest, under ten minutes
STARTED = time.monotonic()


def run(arguments: list[str], seconds: int, *, capture: bool) -> tuple[bool, str]:
    folders = [*(str(ROOT / name) for name in SOURCES), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    output = subprocess.PIPE if capture else None
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, stdout=output) as child:
        # An interrupt lets it stop its daemons, and report what it has.
        for patience, stop in ((seconds, signal.SIGINT), (GRACE_SECONDS, signal.SIGKILL)):
            try:
                said = child.communicate(timeout=patience)[0]
                return child.returncode == 0, said or ""
            except subprocess.TimeoutExpired:
                print(f"{arguments[1]} did not finish in {patience} s.", flush=True)
                child.send_signal(stop)
    return False, ""


def suite() -> tuple[bool, list[tuple[str, str]]]:
    """Whether it passed, and a row for the driver's facts and one for the rest."""
    has_xdist = importlib.util.find_spec("xdist")
    parallel = ["-n", "auto", "--maxprocesses", "12", "--dist", "worksteal"] if has_xdist else []
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "results.xml")
        options = [
            "--device",
            "gpu",
            "-k",  # the other tests need no GPU, and CI runs them
            "gpu",
            "-q",
            "--tb=short",
            "--continue-on-collection-errors",  # a missing package costs only its own tests
            f"--junitxml={record}",
            *parallel,
            *(f"tests/{name}" for name in ON_THE_DEVICE),
        ]
        passed, _ = run(["-m", "pytest", *options], SECONDS["suite"], capture=False)
        cases = list(ElementTree.parse(record).iter("testcase")) if record.exists() else []
    rows = []
    for name, is_fact in (("facts of the driver", True), ("the suite, --device gpu", False)):
        own = [case for case in cases if ("hardware_facts" in case.attrib["classname"]) == is_fact]
        failed, skipped = (
            sum(any(child.tag in tags for child in case) for case in own)
            for tags in (("failure", "error"), ("skipped",))
        )
        counts = f"{len(own) - failed - skipped} passed, {failed} failed, {skipped} skipped"
        rows.append((name, counts))
    return passed, rows


def main() -> int:
    # A shell's background job ignores SIGINT, and so would the children that it must stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    probe = "import cudaward; print(cudaward.connect('gpu').device.name)"
    with tempfile.TemporaryDirectory(prefix="cudaward-") as home:
        os.environ.update(CUDAWARD_HOME=home, CUDAWARD_ADDRESS="")
        has_gpu, name = run(["-c", probe], LOAD_SECONDS, capture=True)
        run(["-m", "cudaward_cli", "stop"], GRACE_SECONDS, capture=True)
    if not has_gpu:
        print("The GPU check needs a GPU whose CUDA loads.")
        return 1
    parts = sys.argv[1:] or list(SECONDS)
    if len(parts) == 1:
        SECONDS[parts[0]] = sum(SECONDS.values())
    passed, rows = suite() if "suite" in parts else (True, [])
    for part in (part for part in parts if part != "suite"):
        print(flush=True)
        measured, _ = run(["-m", f"bench.{part}"], SECONDS[part], capture=False)
        passed &= measured
        rows.append((f"bench.{part}", "every result right" if measured else "FAILED"))
    rows.insert(0, ("GPU", name.strip()))
    for label, result in (*rows, ("time", f"{time.monotonic() - STARTED:.0f} s")):
        print(f"{label:<26}{result}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
