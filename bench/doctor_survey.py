"""What the bare doctor costs, as a multiple of only loading the same libraries.

python -m bench.doctor_survey [PYTHON]
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable

from cudaward_doctor import ranking, survey
from cudaward_doctor.facts import Basis
from cudaward_doctor.host import Host
from cudaward_doctor.installed import builds, compilers
from cudaward_doctor.installed.surroundings import surroundings_of
from cudaward_doctor.sources import libraries

_LOAD = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"


def best_of_five(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(5))


def main() -> None:
    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    around = surroundings_of(os.environ, python)
    result = survey.examine(os.environ, python, lambda _: None)
    files = [each.file for each in result.probes if not each.verdicts]
    loading = best_of_five(lambda: subprocess.run([python, "-c", _LOAD, *files], check=True))
    print(f"{len(result.libraries)} copies; loading {len(files)} of them takes {loading:.3f} s")
    parts: dict[str, Callable[[], object]] = {
        "asking the interpreter": lambda: surroundings_of(os.environ, python),
        "reading the frameworks": lambda: builds.frameworks(around),
        "explaining a missing library": lambda: ranking.judge(
            [libraries.missing(Host.of(around), Basis.WATCHED, "libcublas.so.11")]
        ),
        "nvcc's trial": lambda: compilers.compiler_of(around),
        "the whole survey": lambda: survey.examine(os.environ, python, lambda _: None),
    }
    for name, work in parts.items():
        seconds = best_of_five(work)
        print(f"{name:30} {seconds:7.3f} s {seconds / loading:6.1f}x")


if __name__ == "__main__":
    main()
