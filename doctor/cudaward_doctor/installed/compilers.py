"""nvcc and its host compiler. nvcc is asked to compile a kernel: its word beats any table."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cudaward_doctor.installed import commands
from cudaward_doctor.installed.names import Version, numbers
from cudaward_doctor.installed.places import glob, toolkit_homes, wheel_folders
from cudaward_doctor.installed.surroundings import Surroundings

# From each CUDA release on, the newest that it takes.
_NEWEST_GCC: Mapping[Version, str] = {
    (7, 0): "4.9", (8, 0): "5", (9, 0): "6", (9, 2): "7", (10, 1): "8", (11, 0): "9",
    (11, 1): "10", (11, 4): "11", (12, 0): "12", (12, 4): "13", (12, 8): "14", (13, 0): "15",
}  # fmt: skip
# Xcode 10.2 needs macOS 10.14, which has no CUDA.
_NEWEST_XCODE: Mapping[Version, str] = {
    (7, 0): "6.4", (7, 5): "7.2", (8, 0): "8.2", (9, 0): "8.3.3", (9, 1): "9.2",
    (10, 0): "9.4", (10, 1): "10.1",
}  # fmt: skip
_REFUSAL = re.compile(
    r"unsupported [\w ]{1,30} version|host compiler.*(not|no longer) "
    r"supported|no longer supported as a host compiler|Host compiler targets unsupported"
    r"|Failed to preprocess host compiler|(gcc|g\+\+|clang|cc1plus)'?: .*No such file"
    r"|Cannot find compiler|invalid active developer path"
)
# A compiler that passes nvcc's check may still have headers that nvcc cannot parse.
_HEADER_ERROR = re.compile(
    r"(include/c\+\+|/usr/include|/lib/gcc)/\S*: error|math_functions\S*: error"
)
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "PYCUDA_DEFAULT_NVCC_FLAGS", "NVCC_APPEND_FLAGS")
_READS_FLAG_VARIABLES = (11, 5)
_OTHER_COMPILERS = re.compile(r"(g\+\+|clang\+\+)(-[\d.]+)?|cuda-g\+\+|.*-conda.*-g\+\+")
_KERNEL = "__global__ void kernel(float *x) { *x = 1; }\n"
_SECONDS = 30
_MOST_TRIES = 4


@dataclass(frozen=True)
class Compiler:
    nvcc: str
    release: Version  # empty if it would not say
    on_path: bool
    host: str
    host_banner: str | None  # the first line of `--version`; None if it does not run
    complaint: str | None  # None if a kernel compiled
    is_refusal: bool = False  # the complaint is about the host compiler

    @property
    def trips_on_headers(self) -> bool:
        return self.is_refusal and not _REFUSAL.search(self.complaint or "")

    @property
    def is_apple(self) -> bool:
        return "Apple" in f"{self.host_banner}{self.complaint}" or sys.platform == "darwin"


def compiler_of(surroundings: Surroundings) -> Compiler | None:
    """The nvcc that PyCUDA or a build would run, after it has tried to compile a kernel."""
    env = surroundings.env
    on_path = shutil.which("nvcc", path=env.get("PATH", os.defpath))
    homes = [*toolkit_homes(surroundings)]
    homes += [home for wheels in wheel_folders(surroundings) for home in glob(wheels, "*")]
    nvcc = on_path or shutil.which("nvcc", path=os.pathsep.join(str(h / "bin") for h in homes))
    if nvcc is None:
        return None
    stated = re.search(r"release (\d+\.\d+)", _run([nvcc, "--version"], env)[1])
    host = _host(env)
    status, banner = _run([host, "--version"], env)
    complaint = _complaint(nvcc, env)
    return Compiler(
        nvcc,
        numbers(stated[1]) if stated else (),
        on_path is not None,
        shutil.which(host, path=env.get("PATH", os.defpath)) or host,
        banner.partition("\n")[0] if status == 0 else None,
        complaint,
        bool(complaint and (_REFUSAL.search(complaint) or _HEADER_ERROR.search(complaint))),
    )


def accepted_compiler(
    compiler: Compiler, surroundings: Surroundings
) -> tuple[str, dict[str, str]] | None:
    """Another that is installed and with which the kernel compiles, and how to select it."""
    for other, change in islice(_alternatives(compiler, surroundings), _MOST_TRIES):
        if _complaint(compiler.nvcc, {**surroundings.env, **change}) is None:
            return other, change
    return None


def newest_gcc(release: Version) -> str | None:
    return _newest(_NEWEST_GCC, release)


def newest_xcode(release: Version) -> str | None:
    return _newest(_NEWEST_XCODE, release)


def _alternatives(
    compiler: Compiler, surroundings: Surroundings
) -> Iterator[tuple[str, dict[str, str]]]:
    if compiler.is_apple:
        for xcode in reversed(glob(surroundings.root, "Applications/Xcode*.app")):
            yield xcode.name, {"DEVELOPER_DIR": str(xcode / "Contents/Developer")}
        return
    programs = (file for folder in surroundings.folders_in("PATH") for file in glob(folder, "*++*"))
    others = {file.resolve(): file for file in programs if _OTHER_COMPILERS.fullmatch(file.name)}
    newest = numbers(newest_gcc(compiler.release) or "999")

    def promise(file: Path) -> tuple[bool, bool, Version]:
        version = numbers(file.name.rpartition("+")[2])
        return "clang" not in file.name, version[: len(newest)] <= newest, version

    is_modern = compiler.release >= _READS_FLAG_VARIABLES
    variable = "NVCC_APPEND_FLAGS" if is_modern else "PYCUDA_DEFAULT_NVCC_FLAGS"
    for other in sorted(others.values(), key=promise, reverse=True):
        flags = f"{surroundings.env.get(variable, '')} -ccbin {other}".strip()
        yield str(other), {variable: flags}


def offered_gcc(newest: str, surroundings: Surroundings) -> str | None:
    """Each release of a system has only a few. apt is asked which."""
    listing = _run(["apt-cache", "search", "--names-only", r"^g\+\+-[0-9.]+$"], surroundings.env)[1]
    offered = re.findall(r"(?m)^g\+\+-[\d.]+(?= )", listing)
    accepted = (each for each in offered if numbers(each) <= numbers(newest))
    return max(accepted, key=numbers, default=None)


def _newest(table: Mapping[Version, str], release: Version) -> str | None:
    return next((table[since] for since in reversed(list(table)) if since <= release), None)


def _host(env: Mapping[str, str]) -> str:
    default = "clang" if sys.platform == "darwin" else "gcc"
    flags = " ".join(env.get(name, "") for name in _FLAG_VARIABLES)
    named = re.findall(r"(?:-ccbin|--compiler-bindir)[= ]+(\S+)", flags)
    host = named[-1] if named else env.get("NVCC_CCBIN") or default
    return os.path.join(host, default) if os.path.isdir(host) else host


def _complaint(nvcc: str, env: Mapping[str, str]) -> str | None:
    """The line of nvcc's output that says the most, or None if it compiled."""
    options = env.get("PYCUDA_DEFAULT_NVCC_FLAGS", "").split()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.cu")
        source.write_text(_KERNEL)
        status, output = _run([nvcc, *options, "--ptx", str(source), "-o", f"{source}.ptx"], env)
    if status == 0:
        return None
    lines = output.splitlines()
    patterns = (_REFUSAL, _HEADER_ERROR, re.compile("error|fatal"), re.compile("."))
    line = next((line for each in patterns for line in lines if each.search(line)), None)
    if line is None:
        return f"it ended with status {status}, and said nothing"
    return line.rpartition("#error --")[2].partition(" The nvcc flag")[0].strip()


def _run(command: Sequence[str], env: Mapping[str, str]) -> tuple[int | None, str]:
    return commands.run(command, {**env, "LC_ALL": "C"}, _SECONDS)
