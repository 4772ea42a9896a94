"""A simulated CUDA driver and toolkit, stricter than hardware. See docs/simulator.md."""

import os
import shutil
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import BinaryIO

from cudaward_kernels.cuda.table import FUNCTIONS
from tests.simulator import posing, wheels
from tests.simulator.build import build

__all__ = ["Simulator", "Usage", "unavailable"]

_LIBRARIES = ("cuda", "cudart", "cublas", "cudnn", "cusolver", "cufft")
_NEWEST = {12: "12.9", 13: "13.0"}
# NVRTC knows no such GPU, so it stops at PTX. That is all that is run, and it is a quarter quicker.
WITHOUT_MACHINE_CODE = (9, 1)
_CUDNN_PARTS = (
    "graph",
    "ops",
    "cnn",
    "heuristic",
    "engines_precompiled",
    "engines_runtime_compiled",
)
_CALLS = {function for library in _LIBRARIES for function in FUNCTIONS[library]}
_CONSTRUCTORS = {f"dlopen:{library}" for library in _LIBRARIES}
_COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive": 3}
_FAILURES = ("fail", "sticky")
_CRASHES = ("segv", "bus", "ill", "abort", "exit", "hang")
_FAULT = struct.Struct("16s64sqqq")  # Fault in src/common/control.cpp


def unavailable() -> str | None:
    """Why the simulator cannot be built here, or None if it can."""
    if sys.platform != "linux":
        return "the simulated driver needs Linux"
    if not shutil.which(compiler := wheels.compiler()[0]):
        return f"there is no C++ compiler called {compiler}; install one or set CXX"
    for toolkit in wheels.TOOLKITS:
        if missing := wheels.missing(toolkit):
            return f".build/cuda{toolkit} lacks NVIDIA's {missing[0]}; `make test` installs it"
    if not (wheels.CUDNN / "include/cudnn.h").exists():
        return ".build/cudnn lacks NVIDIA's cudnn.h; `make test` installs it"
    if not all(path.exists() for path in (wheels.SOLVER_HEADERS, wheels.LAPACK, wheels.EIGEN)):
        return ".build/solvers lacks NVIDIA's headers, LAPACK or Eigen; `make test` installs them"
    return None


@dataclass(frozen=True)
class Usage:
    """What a process holds, and then its totals. The order is that of src/common/control.h."""

    allocations: int = 0
    allocated_bytes: int = 0
    mappings: int = 0  # of memory from cuMemCreate, which is not among the allocations
    mapped_bytes: int = 0
    memory_handles: int = 0
    reservations: int = 0
    registrations: int = 0
    modules: int = 0
    streams: int = 0
    events: int = 0
    pinned_bytes_copied: int = 0
    pageable_bytes_copied: int = 0
    synchronizations: int = 0


class Simulator:
    """A machine with simulated GPUs, for every process that is started with `env`.

    The toolkit is 12, 13, or a release from "7.5" to "11.0" to pose as. By default the driver and
    the GPU are of its time. A `watchdog` ends any kernel that touches more bytes than that.
    """

    default_toolkit: int | str = 13

    def __init__(
        self,
        folder: Path,
        *,
        toolkit: int | str | None = None,
        driver_version: int | None = None,
        devices: int = 1,
        capability: tuple[int, int] | None = None,
        memory: int = 2 << 30,
        exports: bool = True,
        compute_mode: str = "default",
        watchdog: int = 0,
        cudnn: bool = True,
    ) -> None:
        folder = folder.absolute()
        self.driver_folder = folder / "driver"
        self.toolkit_folder = folder / "toolkit"
        self._state = folder / "state"
        libraries = self.toolkit_folder / "lib"
        for new in (self.driver_folder, libraries, self._state):
            new.mkdir(parents=True)

        # Copies, so that a test may damage them. One driver serves every toolkit.
        toolkit = toolkit or self.default_toolkit
        if isinstance(toolkit, str):
            release = posing.number(toolkit)
            driver_version = driver_version or release
            capability = capability or ((6, 1) if release >= 8000 else (5, 2))
            self._install_old(libraries, release, cudnn=cudnn)
        else:
            driver_version, capability = driver_version or 13000, capability or (9, 0)
            self._install(libraries, toolkit, cudnn=cudnn)
        self.install_solvers(libraries, _NEWEST.get(toolkit, toolkit))
        posed = driver_version if driver_version < 12000 else 0
        shutil.copy(build("cuda", max(wheels.TOOLKITS), posed), self.driver_folder)

        mode = _COMPUTE_MODES[compute_mode]
        settings = (driver_version, devices, *capability, memory, int(exports), mode, watchdog)
        (self._state / "settings").write_text(" ".join(map(str, settings)))
        for name in ("faults", "calls", "violations"):
            (self._state / name).touch()

        search_path = (str(self.driver_folder), os.environ.get("LD_LIBRARY_PATH"))
        self.env = {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, search_path)),
            "CUDAWARD_CUDA_HOME": str(self.toolkit_folder),
            "CUDA_SIMULATOR_FOLDER": str(self._state),
        }

    def _install(self, folder: Path, toolkit: int, *, cudnn: bool) -> None:
        for name in ("cudart", "cublas"):
            shutil.copy(build(name, toolkit), folder)
        for name in ("nvrtc", "nvrtc-builtins"):
            real = wheels.library(toolkit, name)
            (folder / real.name).symlink_to(real)
        if cudnn:
            self.install_cudnn(folder, toolkit)

    def _install_old(self, folder: Path, release: int, *, cudnn: bool) -> None:
        headers = max(wheels.TOOLKITS)
        for name in ("cudart", "cublas", "old_nvrtc"):
            shutil.copy(build(name, headers, release), folder)
        version = posing.version_in_name("nvrtc", release)
        (folder / "real-nvrtc").symlink_to(wheels.oldest_library("nvrtc"))
        builtins = wheels.oldest_library("nvrtc-builtins")
        (folder / f"libnvrtc-builtins.so.{version}").symlink_to(builtins)
        if cudnn and release < 11000:
            shutil.copy(build("cudnn", headers, release), folder)
        elif cudnn:
            self.install_cudnn(folder, release // 1000)

    @staticmethod
    def install_cudnn(folder: Path, toolkit: int) -> None:
        """cuDNN 9 as built for that CUDA: the library that is called, and its parts."""
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(build("cudnn", max(wheels.TOOLKITS)), folder)
        for part in _CUDNN_PARTS:
            shutil.copy(build("cudnn_part", toolkit), folder / f"libcudnn_{part}.so.9")

    @staticmethod
    def install_solvers(folder: Path, release: str) -> None:
        """cuSOLVER and cuFFT of a release such as "12.4", with what they link to."""
        number = posing.number(release)
        for name in ("cusolver", "cufft", *posing.needs("cusolver", number)):
            built = build(name, max(wheels.TOOLKITS), number)
            (folder / built.name).unlink(missing_ok=True)  # a process may have it mapped
            shutil.copy(built, folder)

    def inject(
        self,
        action: str,
        *,
        at: int = 1,
        function: str | None = None,
        status: int | None = None,
        times: int = 1,
    ) -> None:
        """Make the `at`-th call from now and the next `times - 1` misbehave; -1 is for ever.

        Calls by all processes count, or only those to `function` if it is given.
        """
        if function is not None and function not in _CALLS | _CONSTRUCTORS:
            raise ValueError(f"{function!r} is not a simulated function or constructor")
        actions = _CRASHES if function in _CONSTRUCTORS else _FAILURES + _CRASHES
        if action not in actions:
            raise ValueError(f"the action must be one of {actions}, not {action!r}")
        if at < 1 or (times < 1 and times != -1):
            raise ValueError(f"need at >= 1 and times >= 1 or -1, not at={at} and times={times}")
        names = action.encode(), (function or "").encode()
        with self._faults() as faults:
            faults.write(_FAULT.pack(*names, at - 1, times, -1 if status is None else status))

    def clear(self) -> None:
        """Forget the injected faults. A process that is poisoned or hung stays so."""
        with self._faults() as faults:
            faults.truncate(0)

    def calls(self) -> list[str]:
        """The names of all calls so far, by every process, in order."""
        return (self._state / "calls").read_text().splitlines()

    def usage(self, pid: int) -> Usage:
        """The state of that process after its latest call, even if it has since died."""
        path = self._state / f"usage.{pid}"
        packed = path.read_bytes() if path.exists() else b""
        return Usage(*struct.unpack(f"{len(fields(Usage))}Q", packed)) if packed else Usage()

    def violations(self) -> list[str]:
        """The rules that callers have broken, in words. Injected faults are not among them."""
        return (self._state / "violations").read_text().splitlines()

    @contextmanager
    def _faults(self) -> Iterator[BinaryIO]:
        import fcntl  # unavailable() must be importable on Windows

        with open(self._state / "faults", "ab", buffering=0) as faults:
            fcntl.flock(faults, fcntl.LOCK_EX)
            try:
                yield faults
            finally:
                fcntl.flock(faults, fcntl.LOCK_UN)
