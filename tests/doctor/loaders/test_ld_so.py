"""The causes that the model of ld.so names, on machines that are only folders."""

import _ctypes
import json
import os
import struct
import sys

import pytest

from cudaward_doctor import loaders
from tests.doctor.binaries.forge import FOREIGN, HOST, elf, macho, write
from tests.doctor.loaders.roots import causes_without_root
from tests.simulator import wheels

linux = pytest.mark.skipif(sys.platform != "linux", reason="inspects this machine's files")

SITE = "/venv/lib/python3.11/site-packages"
TOP = f"{SITE}/pkg/core.so"


def install_glibc(root, version="2.36"):
    ld_so = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}[HOST]
    root.add(ld_so, f"\0/usr/lib64/\0\0release version {version}.".encode())
    root.add("/usr/lib64/libc.so.6", elf("libc.so.6", defines=[f"puts@GLIBC_{version}"]))


@linux
def test_a_real_module_and_program_are_healthy():
    assert causes_without_root(getattr(_ctypes, "__file__", sys.executable), **os.environ) == []
    assert causes_without_root(sys.executable, **os.environ) == []


@pytest.mark.simulator
@pytest.mark.parametrize("toolkit", wheels.TOOLKITS)
def test_nvidias_libraries_are_healthy(toolkit):
    for name in ("cudart", "cublas", "nvrtc"):
        assert causes_without_root(wheels.library(toolkit, name)) == []


@linux
def test_a_file_for_another_processor_is_one_finding(tmp_path):
    path = write(tmp_path / "liba.so", elf(None, ["libc.so.6", "libb.so"], architecture=FOREIGN))
    assert causes_without_root(path) == ["wrong-architecture"]


def test_a_file_for_another_system_in_an_environment(root):
    root.add("/venv/bin/python3.11", macho(kind="executable"))
    assert root.causes(root.add(TOP, elf())) == ["wrong-architecture"]


def test_links_and_variables_stay_inside_the_root(root, tmp_path):
    write(tmp_path / "outside/libx.so", elf())
    root.add(TOP, elf(None, ["libx.so", "libc.so.6"]))
    root.link("/opt/cuda", "/opt/cuda-12")
    root.link("/opt/cuda-12/libx.so", "../../../outside/libx.so")
    assert root.hit(TOP, "libx.so", LD_LIBRARY_PATH=f"/opt/cuda:{tmp_path}/outside")[0] is None
    root.add("/outside/libx.so", elf())
    for spelling in ("/opt/cuda", f"{root.folder}/opt/cuda"):
        assert root.findings(root.folder / TOP[1:], LD_LIBRARY_PATH=spelling) == []


@linux
def test_our_variables_count_only_for_this_machine(root, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/ours")
    native, foreign = write(tmp_path / "a", elf()), write(tmp_path / "b", macho())
    here = tmp_path.parents[-1]
    assert loaders.environment_for(native, here, {"A": "b"}) == {**os.environ, "A": "b"}
    assert loaders.environment_for(native, root.folder, {"A": "b"}) == {"A": "b"}
    assert loaders.environment_for(foreign, here, {}) == {}


def test_the_cache_comes_before_the_default_folders_and_may_be_stale(root):
    install_glibc(root)
    flags = {"x86_64": 0x303, "aarch64": 0xA03}[HOST]
    cache = b"glibc-ld.so.cache1.1" + struct.pack("<I24xiII12x", 1, flags, 77, 72)
    root.add("/etc/ld.so.cache", cache + b"/opt/libx.so\0")
    root.add(TOP, elf(None, ["libx.so"]))
    root.add("/usr/lib64/libx.so", elf())
    assert root.hit(TOP, "libx.so") == ("/usr/lib64/libx.so", "default folder")
    root.add("/opt/libx.so", elf())
    assert root.hit(TOP, "libx.so") == ("/opt/libx.so", "ld.so.cache")
    root.add(TOP, elf(None, ["libc.so.6"], no_default_folders=True))
    assert root.hit(TOP, "libc.so.6")[0] is None


@pytest.mark.parametrize("runpath", ["RIGIN/lib", "\\$ORIGIN/lib", "/../pkg/lib", "lib", "/build"])
def test_a_mangled_run_path(root, runpath):
    root.add(f"{SITE}/pkg/lib/libx.so", elf())
    (finding,) = root.findings(root.add(TOP, elf(None, ["libx.so"], runpath=runpath)))
    assert (finding.cause, finding.library) == ("broken-rpath", "libx.so")
    assert root.findings(TOP, **finding.fix.env) == []


def test_a_runpath_does_not_reach_grandchildren(root):
    root.add("/opt/x/libmid.so", elf(None, ["libx.so"]))
    root.add("/opt/x/libx.so", elf())
    assert root.findings(root.add(TOP, elf(None, ["libmid.so"], rpath="/opt/x"))) == []
    (finding,) = root.findings(root.add(TOP, elf(None, ["libmid.so"], runpath="/opt/x")))
    assert finding.cause == "broken-rpath" and "only that file's own needs" in str(finding.evidence)


def test_a_setuid_program_loses_the_variable(root):
    root.add("/cuda/libx.so", elf())
    program = root.add("/app/run", elf(None, ["libx.so"], program=True))
    assert root.causes(program, LD_LIBRARY_PATH="/cuda") == []
    (root.folder / "app/run").chmod(0o4755)
    assert root.causes(program, LD_LIBRARY_PATH="/cuda") == ["env-stripped"]


@pytest.mark.parametrize(
    ("name", "soname", "cause"),
    [
        ("libstdc++.so.6", "libstdc++.so.6", "system-too-old"),
        ("libcuda.so.1", "libcuda.so.1", "driver-too-old"),
        ("libcublas.so.12", "libcublas.so.11", "version-mismatch"),
        ("libx.so.1", "libx.so.1", "symbol-missing"),
    ],
)
def test_a_missing_version_is_named_by_whose_it_is_or_by_a_better_copy(root, name, soname, cause):
    root.add(TOP, elf(None, [name], uses=[f"f@V_2@{name}"]))
    root.add(f"/old/{name}", elf(soname, defines=["f@V_1"]))
    (finding,) = root.findings(TOP, LD_LIBRARY_PATH="/old")
    assert (finding.cause, finding.library) == (cause, f"/old/{name}")
    root.add(f"/usr/lib/{name}", elf(name, defines=["f@V_2"]))
    (finding,) = root.findings(TOP, LD_LIBRARY_PATH="/old")
    assert (finding.cause, finding.fix.env) == ("library-shadowed", {"LD_LIBRARY_PATH": None})


def test_a_library_that_another_package_loaded_first(root):
    theirs = root.add(f"{SITE}/other/libx.so", elf("libx.so"))
    root.add(f"{SITE}/pkg/libx.so", elf("libx.so", defines=["f"]))
    root.add(TOP, elf(None, ["libx.so"], rpath="$ORIGIN", uses=["f"]))
    assert root.findings(TOP) == []
    (finding,) = root.findings(TOP, preloaded=[theirs])
    assert (finding.cause, finding.library) == ("library-conflict", theirs)


def test_an_extension_of_torch_is_judged_after_import_torch(root):
    root.add(f"{SITE}/torch/lib/libc10.so", elf("libc10.so", defines=["_ZN3c104warnEv"]))
    assert root.findings(root.add(TOP, elf(None, ["libc10.so"], uses=["_ZN3c104warnEv"]))) == []
    (finding,) = root.findings(root.add(TOP, elf(None, ["libc10.so"], uses=["_ZN3c104failEv"])))
    assert (finding.cause, finding.library) == ("package-mismatch", TOP)


def test_pythons_symbols_are_checked_once_its_interpreter_is_known(root):
    assert root.findings(root.add(TOP, elf(uses=["PyType_GetName"]))) == []
    root.add("/venv/bin/python", elf(defines=["PyType_Ready"], program=True))
    (finding,) = root.findings(TOP)
    assert finding.cause == "symbol-missing" and "another Python" in finding.summary


def test_a_shim_is_not_taken_for_the_interpreter_that_it_starts(root):
    root.add(TOP, elf(uses=["PyType_GetName"]))
    for program in ("/usr/bin/env", "/usr/bin/python3"):
        root.add(program, elf(program=True))
    shim = root.add("/shims/python", b"#!/usr/bin/env bash\n")
    script = root.add("/app/train", b"#!/usr/bin/python3\n")
    assert root.causes(TOP, executable=shim) == []
    assert root.causes(TOP, executable=script) == ["symbol-missing"]


def test_a_program_that_is_not_there_is_an_error(root):
    with pytest.raises(FileNotFoundError, match="no program /bin/pyhton"):
        root.inspect(root.add(TOP, elf()), executable="/bin/pyhton")


def test_a_stub_driver(root):
    root.add("/cuda/stubs/libcuda.so.1", elf("libcuda.so.1"))
    root.add(TOP, elf(None, ["libcuda.so.1"]))
    assert root.causes(TOP) == ["driver-missing"]
    assert root.causes(TOP, LD_LIBRARY_PATH="/cuda/stubs") == ["driver-stub"]


def test_cudnn_opens_its_parts_later(root):
    root.add(f"{SITE}/pkg/libcudnn-74a4c495.so.9.1.0", elf())
    root.add(TOP, elf(None, ["libcudnn-74a4c495.so.9.1.0"], rpath="$ORIGIN"))
    assert root.findings(TOP) == []
    root.add(f"{SITE}/nvidia/cudnn/lib/libcudnn_ops.so.9", elf())
    (finding,) = root.findings(TOP)
    assert (finding.cause, finding.library) == ("library-off-path", "libcudnn_ops.so.9")


@pytest.mark.parametrize(("version", "causes"), [("2.40", []), ("2.41", ["loader-refused"])])
def test_an_executable_stack(root, version, causes):
    install_glibc(root, version)
    assert root.causes(root.add(TOP, elf(executable_stack=True))) == causes


@linux
@pytest.mark.skipif(HOST != "x86_64", reason="the levels are x86's")
def test_a_level_that_no_processor_has(root):
    assert root.causes(root.add(TOP, elf(x86_level=5))) == ["cpu-unsupported"]


def test_cycles_and_long_chains_end(root):
    for number in range(150):
        root.add(f"/lib/lib{number}.so", elf(None, [f"lib{number + 1}.so", "lib0.so"]))
    inspection = root.inspect("/lib/lib0.so")
    assert inspection.report.ok and "too deep" in json.dumps(inspection.to_dict())


def test_the_tree_gives_the_rule_behind_each_hit_and_miss(root):
    root.add("/app/libtop.so", elf(None, ["liba.so", "libb.so", "libm.so.6"], runpath="$ORIGIN"))
    root.add("/app/liba.so", elf(None, ["libb.so"]))
    root.add("/app/libb.so", elf(None, ["libgone.so"]))
    root.add("/env/liba.so", elf(architecture="i386"))
    install_glibc(root)
    root.add("/usr/lib64/libm.so.6", b"")
    inspection = root.inspect("/app/libtop.so", LD_LIBRARY_PATH="/env")
    drawn = "\n".join(loaders.draw(inspection.tree, verbose=False))
    assert drawn.replace(str(root.folder), "").replace(HOST, "HOST").splitlines() == [
        "/app/libtop.so  [elf, HOST; ld.so of glibc 2.36]",
        "├── liba.so => /app/liba.so  [RUNPATH of libtop.so]",
        "│       tried /env/liba.so [LD_LIBRARY_PATH]: it is built for i386, not HOST",
        "├── libb.so => /app/libb.so  [RUNPATH of libtop.so]",
        "│   └── libgone.so => NOT FOUND  [every rule missed]",
        "│           tried /env/libgone.so [LD_LIBRARY_PATH]: no such file",
        "│           tried /usr/lib64/libgone.so [default folder]: no such file",
        "└── libm.so.6 => /usr/lib64/libm.so.6  [default folder]",
        "        REFUSED: it is empty",
    ]
    assert inspection.to_dict()["loader"]["failed_lookups"] == ["libgone.so"]
