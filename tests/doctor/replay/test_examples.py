"""Worked examples of a replay, as in docs/doctor.md, and what the watcher reads on a Mac."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from cudaward_daemon import postmortem
from cudaward_doctor import replay
from cudaward_doctor.crashes import explain_death
from cudaward_doctor.replay import mac
from cudaward_doctor.replay.diagnosis import diagnose
from cudaward_doctor.replay.run import Notes, Run
from cudaward_doctor.watch import child
from cudaward_doctor.watch.dyld_trace import parse_dyld
from cudaward_doctor.watch.records import Outcome, Program
from tests.doctor.binaries import forge
from tests.doctor.replay.stage import verdict, verdicts

TENSORFLOW_0_10 = r"""
static void open_library(const char *name) {
    if (dlopen(name, 1)) puts("successfully opened a CUDA library");
    else volatile auto length = strlen(getenv("NOT_SET"));
}
ON_LOAD {
    open_library("libcublas.so.7.5");
    open_library("libcudnn.so.5");
    open_library("libcufft.so.7.5");
    open_library("libcuda.so.1");
}
"""


def test_tensorflow_crashes_while_saying_that_it_lacks_the_driver(stage):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a real libcuda.so.1")
    for name in ("libcublas.so.7.5", "libcudnn.so.5", "libcufft.so.7.5", "libcuda.so"):
        folder = stage.library(f"../../cuda/lib/{name}").parent
    stage.search(folder)
    stage.module("tf", stage.library("tf/_pywrap_tensorflow.so", TENSORFLOW_0_10))
    report = stage.imports("tf")
    assert verdicts(report) == [("library-misnamed", "libcuda.so.1")]
    (finding,) = report.findings
    assert "libcufft" not in str(finding) and report.crash.library.endswith("_pywrap_tensorflow.so")
    assert "in a temporary folder, it runs" in str(report)
    assert not (folder / "libcuda.so.1").exists()
    assert os.system(finding.fix.commands[0]) == 0 and stage.imports("tf").ok


def test_no_device_for_matmul_while_nvidia_smi_works(stage):
    source = """
        def matmul():
            raise RuntimeError("Cannot assign a device for operation 'MatMul': Operation was "
                "explicitly assigned to /device:GPU:0 but available devices are [ /device:CPU:0 ]")
    """
    stage.distribution("tensorflow-cpu", "2.20.0", stage.write("tensorflow/__init__.py", source))
    smi = stage.program("../../bin/nvidia-smi", "echo 'GPU 0: GeForce GTX 1080'")
    stage.env["PATH"] = f"{smi.parent}:{os.defpath}"
    report = stage.script("import tensorflow; tensorflow.matmul()")
    assert [cause for cause, _ in verdicts(report)] == ["cpu-only-build"]
    assert "pip install 'tensorflow[and-cuda]'" in report.findings[0].fix.commands[-1]


@pytest.mark.parametrize("stderr", ["None", "subprocess.DEVNULL"], ids=["shown", "swallowed"])
def test_nvcc_refuses_the_host_compiler(stage, stderr):
    nvcc = """
        case "$* $NVCC_APPEND_FLAGS" in
        *--version*) echo 'Cuda compilation tools, release 11.8, V11.8.89' ;;
        *g++-11*) ;;
        *) echo '#error -- unsupported GNU version! gcc later than 11 is not supported!' >&2
           exit 1 ;;
        esac
    """
    folder = stage.program("../../bin/nvcc", nvcc).parent
    stage.program("../../bin/g++-11", "")
    stage.env["PATH"] = f"{folder}:{os.defpath}"
    source = f"import subprocess; subprocess.run(['nvcc', 'k.cu'], check=True, stderr={stderr})"
    (finding,) = stage.script(source, try_fixes=True).findings
    assert finding.cause == "compiler-unsupported" and finding.fix.verified
    assert finding.fix.env == {"NVCC_APPEND_FLAGS": f"-ccbin {folder}/g++-11"}


# Model-written, after the formats in dyld's source and Apple's description of crash reports.
EL_CAPITAN = """\
dlopen({tf}, 0x00000006)
dyld: loaded: {tf}
dyld: calling initializer function 0x10a0 in {tf}
dlopen(libcufft.7.5.dylib, 0x00000001)
dyld: loaded: {cuda}/libcufft.7.5.dylib
dlopen(libcuda.1.dylib, 0x00000001)
  dlopen() failed, error: 'dlopen(libcuda.1.dylib, 1): image not found'
"""
CRASH = """\
Process:               python [{pid}]
Exception Type:        EXC_BAD_ACCESS (SIGSEGV)
Exception Codes:       KERN_INVALID_ADDRESS at 0x0000000000000000

Thread 0 Crashed:: Dispatch queue: com.apple.main-thread
0   libsystem_c.dylib             \t0x00007fff8d2e0152 strlen + 18
1   {library}        \t0x0000000104d5a3b1 GetDsoHandle + 529
2   dyld                          \t0x00007fff5fc1210b ImageLoader::runInitializers + 75
"""
MONTEREY = """\
dyld[41]: dlopen("{tf}", 0x00000006)
dyld[41]: <0A1B-2C3D> {tf}
dyld[41]: running initializer 0x10a0 in {tf}
dyld[41]: dlopen("libcufft.7.5.dylib", 0x00000001)
dyld[41]: <4E5F-6A7B> {cuda}/libcufft.7.5.dylib
dyld[41]: dlopen("libcuda.1.dylib", 0x00000001)
dyld[41]: find path "libcuda.1.dylib"
dyld[41]:   possible path(DYLD_LIBRARY_PATH): "{cuda}/libcuda.1.dylib"
dyld[41]:   not found: "libcuda.1.dylib"
"""


def ips(pid, library):
    frames = [{"imageIndex": 0, "symbol": "strlen"}, {"imageIndex": 1, "symbol": "GetDsoHandle"}]
    body = {
        "pid": pid,
        "exception": {"signal": "SIGSEGV", "subtype": "KERN_INVALID_ADDRESS at 0x0000000000000000"},
        "faultingThread": 0,
        "threads": [{"triggered": True, "frames": frames}],
        "usedImages": [{"path": "/usr/lib/system/libsystem_c.dylib"}, {"path": f"/x/{library}"}],
    }
    return '{"app_name":"python"}\n' + json.dumps(body, indent=1)


@pytest.mark.parametrize(
    ("trace", "suffix", "write"),
    [(EL_CAPITAN, "crash", CRASH.format), (MONTEREY, "ips", ips)],
    ids=["macOS 10.11", "macOS 12"],
)
def test_the_same_tensorflow_from_what_a_mac_leaves(tmp_path, trace, suffix, write):
    cuda, tf = tmp_path / "cuda", "/site/tf/_pywrap_tensorflow.so"
    cuda.mkdir()
    (cuda / "libcuda.dylib").write_bytes(forge.macho())
    for name, pid, library in [
        ("a", 40, "b.dylib"),
        ("b", 41, "_pywrap_tensorflow.so"),
        ("c", 41, "old.so"),
    ]:
        (tmp_path / f"{name}.{suffix}").write_text(write(pid=pid, library=library))
    os.utime(tmp_path / f"c.{suffix}", (0, 0))
    read = parse_dyld(trace.format(tf=tf, cuda=cuda).splitlines(keepends=True))
    env = {"DYLD_LIBRARY_PATH": str(cuda)}
    outcome = Outcome("SIGSEGV", None, loader=read.summary(), loads=tuple(read.loads), pid=41)
    program = Program(41, "/none/python", (), env, "/")
    outcome = replace(outcome, program=program, started_at=time.time() - 60)
    outcome = mac.with_crash_reports(outcome, 10, [str(tmp_path)])
    report = diagnose(Run(outcome, Notes(), env, may_probe=False)).report()
    assert verdict(report) == ("library-misnamed", "libcuda.1.dylib")
    assert report.crash.library == tf and "null pointer" in str(report)
    assert report.crash.native_stack[1] == "GetDsoHandle (_pywrap_tensorflow.so)"


REFUSED_OLD = """\
dlopen({lib}, 0x00000006)
  dlopen() failed, error: 'dlopen({lib}, 6): no suitable image found.  Did find:
"""
SAID_OLD = """dlopen({lib}, 6): no suitable image found.  Did find:
\t{lib}: code signature in ({lib}) not valid for use in process using Library Validation: \
mapped file has no cdhash, completely unsigned? Code has to be at least ad-hoc signed."""
REFUSED_NEW = """\
dyld[41]: dlopen("{lib}", 0x00000006)
dyld[41]: find path "{lib}"
dyld[41]:   possible path(original path on disk): "{lib}"
dyld[41]:   found: dylib-from-disk-error: "{lib}" => "code signature invalid"
dyld[41]:   not found: "{lib}"
"""
SAID_NEW = """dlopen({lib}, 0x0006): tried: '{lib}' (code signature in <0A1B-2C3D> '{lib}' not \
valid for use in process: mapping process and mapped file (non-platform) have different Team IDs)"""
KILLED = """\
Process:               python [41]
Exception Type:        EXC_BAD_ACCESS (SIGKILL (Code Signature Invalid))
Termination Reason:    Namespace CODESIGNING, Code 2 Invalid Page

Thread 0 Crashed:
0   dyld                          \t0x000000018a2e0152 dyld3::MachOFile::isMachO + 18
"""


def on_a_mac(tmp_path, trace, outcome):
    read = parse_dyld(trace.splitlines(keepends=True))
    program = Program(41, "/none/python", (), {}, "/")
    outcome = replace(outcome, loader=read.summary(), loads=tuple(read.loads), program=program)
    outcome = replace(outcome, being_loaded=read.being_loaded, pid=41)
    outcome = mac.with_crash_reports(outcome, 0, [str(tmp_path)])
    return diagnose(Run(outcome, Notes(), {}, may_probe=False)).report()


@pytest.mark.parametrize(
    ("trace", "said"), [(REFUSED_OLD, SAID_OLD), (REFUSED_NEW, SAID_NEW)], ids=["10.15", "13"]
)
def test_dyld_refuses_a_signature(tmp_path, trace, said):
    lib = forge.write(tmp_path / "libengine.dylib", forge.macho())
    output = f"Traceback (most recent call last):\nOSError: {said.format(lib=lib)}\n"
    report = on_a_mac(tmp_path, trace.format(lib=lib), Outcome(None, 1, output=output))
    assert verdicts(report) == [("code-signature", "libengine.dylib")]


def test_macos_kills_a_process_over_a_signature(tmp_path):
    (tmp_path / "python.crash").write_text(KILLED)
    trace = 'dyld[41]: dlopen("/site/libengine.dylib", 0x00000006)\n'
    report = on_a_mac(tmp_path, trace, Outcome("SIGKILL", None, from_outside=True))
    assert verdict(report) == ("code-signature", "libengine.dylib")


def test_a_mac_that_writes_no_report_is_not_waited_on_for_ever(tmp_path):
    outcome = Outcome("SIGSEGV", None, pid=41)
    assert mac.with_crash_reports(outcome, 0, [str(tmp_path)]) == outcome


def test_a_workers_report_is_given_up_on_well_before_the_daemons_limit(tmp_path, monkeypatch):
    outcome = Outcome("SIGSEGV", None, pid=41, started_at=time.time())
    report, waits = explain_death(outcome, step="load it", loading=True), []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(waits))
    assert replay.deepen(outcome, report, env={}, sys_path=[]) == report
    assert 1 < sum(waits) < postmortem._SECONDS / 2


def test_every_mac_is_asked_to_log_dlopen(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert child.loader_variables("trace")["DYLD_PRINT_APIS"] == "1"


@pytest.mark.parametrize(
    "trace",
    [
        """dyld[41]: dlopen("/a/libx.dylib", 0x00000006)
dyld[41]: <0A1B-2C3D> /a/libx.dylib
dyld[41]: dlopen(libx.dylib) => NULL, 'dlopen(/a/libx.dylib, 0x0006): Library not loaded: liby.dylib
""",
        """dlopen(/a/libx.dylib, 0x00000006)
dyld: loaded: /a/libx.dylib
  dlopen() failed, error: 'dlopen(/a/libx.dylib, 6): Library not loaded: liby.dylib
""",
    ],
    ids=["macOS 12", "macOS 10.13"],
)
def test_a_dlopen_that_returns_null_is_no_load(trace):
    loader = parse_dyld(trace.splitlines(keepends=True)).summary()
    assert (loader.loaded, loader.failed_lookups) == ([], ["liby.dylib"])


def test_on_a_mac_the_module_that_was_loading_is_named_with_no_stack_to_read(stage):
    """The darwin branch of a real child notes its stack. dyld's line is added as dyld would."""
    stage.module("engine", library := stage.library("engine/libbad.so", "ON_LOAD { CRASH; }"))
    source = """if True:
        import ctypes, sys
        from cudaward_doctor.watch import child
        sys.platform = "darwin"
        child.prepare_to_be_watched()
        import engine"""
    trace = stage.folder / "trace"
    env = {**stage.env, child.TRACE_VARIABLE: str(trace)}
    assert subprocess.run([sys.executable, "-c", source], env=env).returncode == -11
    [notes] = stage.folder.glob("trace*")
    read = parse_dyld([*notes.read_text().splitlines(True), f"dlopen({library}, 0x00000006)\n"])
    outcome = Outcome("SIGSEGV", None, in_dlopen=True, python_at_last_load=read.python_stack)
    report = explain_death(outcome, step="call work", loading=False)
    assert f"<module> ({stage.site}/engine/__init__.py:2)" in report.crash.python_stack
    # A crash in a call has no stack, so the report names the function and points to no other.
    report = explain_death(replace(outcome, in_dlopen=False), step="call work", loading=False)
    assert "call work" in report.findings[0].summary and "stack" not in report.findings[0].fix.text
