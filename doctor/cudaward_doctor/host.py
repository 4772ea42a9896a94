"""What is known of the machine on which a fault happened, from its disk or from its log."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from cudaward_doctor import hardware, releases
from cudaward_doctor.installed import names
from cudaward_doctor.installed.distributions import Distribution, claimants, importable
from cudaward_doctor.installed.frameworks import package_of_module
from cudaward_doctor.installed.names import Version
from cudaward_doctor.installed.surroundings import Surroundings, read_text

System = Literal["linux", "macos", "windows"]
Trait = Literal[
    System,
    "arm", "wsl", "jetson", "container", "kubernetes", "scheduler", "conda", "debian", "ubuntu",
    "fedora", "mac-build",
    "gpu-present", "no-gpu",
    "gpu-works",  # a framework has used it
    "cuda-called",  # the program has made a CUDA call, so it was built with CUDA
    "gpu-listed",  # a framework has had it from the driver, and may yet fail to use it
    "smi-works", "driver-works", "driver-loaded", "no-driver", "stubs-on-path",
    "hidden",  # CUDA_VISIBLE_DEVICES hides every GPU on any machine
    "chosen", "first-chosen",  # it lists some, or starts with one that exists
    "gpu-build", "cpu-build", "tensorflow-has-cuda", "jax-has-cuda",
    "forked", "never-forks", "memory-to-spare",
    "variables-dropped", "ignores-path", "bad-rpath", "search-variable", "sudo", "protected",
    "relevant",  # the log is of Python or a GPU at all
    "did-without", "crashed", "importing", "driver-opened", "cudnn-opened", "order-matters",
    "interrupted", "debugger", "breakpoint",
]  # fmt: skip

SYSTEMS: Mapping[str | None, System] = {"elf": "linux", "mach-o": "macos", "pe": "windows"}
_VARIABLES = {"linux": "LD_LIBRARY_PATH", "macos": "DYLD_LIBRARY_PATH", "windows": "PATH"}
_IN_A_PACKAGE = re.compile(r"-packages[/\\](\w+)")
_NOTED_VERSION = re.compile(r"""(?m)^__version__ = ['"]([\w.]+\+\w+)['"]""")


@dataclass(eq=False)
class Host:
    system: System = "linux"
    disk: Surroundings | None = None  # None where only a log is at hand
    traits: dict[Trait, str] = field(default_factory=dict)  # each with its evidence
    versions: dict[str, str] = field(default_factory=dict)  # of the packages that a log shows
    in_use: list[str] = field(default_factory=list)  # a traceback's packages, innermost last
    toolkits: dict[Version, str] = field(default_factory=dict)  # that a log shows, with the line
    driver: str | None = None  # the libcuda that was loaded
    driver_cuda: Version = ()  # the newest CUDA that the driver runs
    capability: Version = ()
    python: Version = ()

    @classmethod
    def of(cls, disk: Surroundings, system: System | None = None) -> Host:
        host = cls(system or _our_system(), disk)
        root, env = disk.root, disk.env
        gpus, visible = hardware.nvidia_gpus(root), env.get("CUDA_VISIBLE_DEVICES")
        first, setting = (visible or "").partition(",")[0].strip(), f"It is set to {visible!r}."
        release = read_text(root / "etc/os-release")
        traits: dict[Trait, object] = {
            "relevant": True,
            "gpu-present": gpus and f"{gpus[0]}.",
            "no-gpu": not gpus and disk.is_this_machine and system in (None, _our_system()),
            "hidden": hardware.hides_every_gpu(env) and setting,
            "chosen": visible is not None and setting,
            "first-chosen": first.isdecimal() and int(first) < len(gpus),
            "arm": disk.is_this_machine and os.uname().machine in ("aarch64", "arm64"),
            "wsl": hardware.is_wsl(root),
            "jetson": hardware.is_jetson(root),
            "container": hardware.is_container(root) or "KUBERNETES_SERVICE_HOST" in env,
            "kubernetes": "KUBERNETES_SERVICE_HOST" in env,
            "scheduler": "SLURM_JOB_ID" in env,
            "conda": any(os.path.isdir(prefix / "conda-meta") for prefix in disk.prefixes),
            "debian": os.path.exists(root / "etc/debian_version"),
            "ubuntu": re.search(r'(?m)^ID="?ubuntu', release),
            "fedora": os.path.exists(root / "etc/redhat-release"),
        }
        host.traits = {
            t: said if isinstance(said, str) else "" for t, said in traits.items() if said
        }
        if module := hardware.kernel_module(root):
            host.driver_cuda = releases.cuda_of_driver(names.numbers(module)[0])
        if python := re.search(r"python(\d\.\d+)", " ".join(disk.sys_path)):
            host.python = names.numbers(python[1])
        return host

    @property
    def env(self) -> Mapping[str, str]:
        return self.disk.env if self.disk else {}

    @property
    def variable(self) -> str:
        """The loader's search path."""
        return _VARIABLES[self.system]

    def shows(self, *traits: Trait) -> bool:
        """Whether it has any of these."""
        return any(trait in self.traits or trait == self.system for trait in traits)

    def evidence(self, *traits: Trait) -> list[str]:
        return [line for trait in traits if (line := self.traits.get(trait))]

    def seen(self, path: str | Path) -> str:
        """A path as this machine's user would type it."""
        if self.disk is None or not os.path.isabs(path):
            return str(path)
        tidy = os.path.normpath(path)
        inner = self.disk.as_seen(tidy)
        if self.disk.real(tidy) != self.disk.real(path):  # a link lies before a `..`
            inner = self.disk.as_seen(self.disk.real(path))
        is_drive = self.system == "windows" and not self.disk.is_this_machine
        return "C:" + inner.replace("/", "\\") if is_drive else inner

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        return importable(self.disk) if self.disk else {}

    def version_of(self, package: str) -> str:
        """Empty if it is not known. PyTorch's packages note their build, as in 2.5.1+cu124."""
        if found := self.packages.get(package):
            noted = _NOTED_VERSION.search(read_text(found.site / package / "version.py"))
            return noted[1] if noted and package.startswith("torch") else found.version
        return self.versions.get(package, "")

    def named(self, package: str) -> str:
        return f"{package} {self.version_of(package)}".strip()

    def package_of(self, path: str | None) -> str | None:
        """The Python package that has this file."""
        if path and self.disk and (owners := claimants(self.disk.on_disk(path), self.disk)):
            return owners[0].name
        found = _IN_A_PACKAGE.findall(re.sub(r"\w+/lib/\.\./\.\./", "", path or ""))
        return package_of_module(found[-1]) if found else None


def _our_system() -> System:
    return "macos" if sys.platform == "darwin" else "linux"
