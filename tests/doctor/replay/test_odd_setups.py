"""Commands, libraries and packages that are not as they usually are."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.doctor.replay.environment import Environment
from tests.doctor.replay.stage import verdicts
from tests.doctor.replay.test_devices import torch
from tests.doctor.replay.test_files import PART, USES, needy


@pytest.mark.parametrize("old", ["", "int part() { CRASH; }"], ids=["lacks", "crashes"])
def test_a_search_path_that_is_relative_to_the_programs_own_folder(stage, old):
    library = needy(stage, stage.library("engine/libpart.so.1", PART), runpath="$ORIGIN")
    stage.module("engine", library, "lib.work()")
    stage.search("old")
    wrong = stage.library("../../old/libpart.so.1", old)
    (finding,) = stage.imports("engine").findings
    assert (finding.cause, finding.library) == ("library-shadowed", str(wrong))
    assert finding.fix.verified


def test_a_library_that_the_program_unpacks_and_deletes(stage):
    part = stage.library("engine/libpart.so.1", PART)
    library = stage.library("engine/libengine.so", USES, needs=[part], runpath="$ORIGIN")
    unpacked = stage.library("../../unpacked/libpart.so.1", "int part() { CRASH; }")
    stage.search(unpacked.parent)
    source = f"lib = ctypes.CDLL({str(library)!r}); os.remove({str(unpacked)!r}); lib.work()"
    assert stage.script(source).crash.signal == "SIGSEGV"


def test_what_an_interrupted_pip_leaves_is_no_package(stage):
    here = Environment(stage)
    here.install("~orch", "2.4.0", {"torch/__init__.py": "\n", "torch/old.py": "\n"})
    (here.site / "torch/old.py").unlink()
    here.install("torch", "2.5.1", {"torch/__init__.py": "raise ImportError('no')\n"})
    assert "~orch" not in str(here.imports("torch"))


def test_the_gpu_is_looked_for_once_however_many_processes_there_are(stage):
    torch(stage, None)
    stage.module("model", stage.library("torch/lib/libtorch_cpu.so"))
    smi = stage.program("../../bin/nvidia-smi", f"echo >> {stage.folder}/asked; exit 9")
    stage.env["PATH"] = f"{smi.parent}:{os.defpath}"
    assert stage.script("import model\nfor _ in range(5): os.fork() or os._exit(0); os.wait()").ok
    assert (stage.folder / "asked").read_text() == "\n"


@pytest.mark.parametrize("options", [["-u"], ["-X", "faulthandler"]])
def test_the_scripts_project_is_searched_whatever_options_come_first(stage, options):
    stage.library("../../app/lib/libown.so.1")
    script = stage.write("../../app/main.py", "import ctypes; ctypes.CDLL('libown.so.1')")
    report = stage.run(sys.executable, *options, script)
    assert verdicts(report) == [("library-off-path", "libown.so.1")]


def test_a_wrapper_that_lends_python_its_name_is_not_run_again(stage):
    source = "import ctypes; ctypes.CDLL('libabsent.so.1')"
    python = os.path.realpath(sys.executable)
    lines = f'echo >> {stage.folder}/runs; exec -a "$0" {python} -c "{source}"'
    wrapper = stage.write("../../wrapper", f"#!{shutil.which('bash')}\n{lines}")
    wrapper.chmod(0o755)
    assert verdicts(stage.run(wrapper)) == [("library-missing", "libabsent.so.1")]
    assert (stage.folder / "runs").read_text() == "\n"


def test_a_fix_is_still_offered_if_the_command_overrides_its_trial(stage):
    needy(stage, stage.library("engine/libpart.so.1", PART), runpath="$ORIGIN")
    old = stage.library("../../old/libpart.so.1")
    setting = f"LD_LIBRARY_PATH={old.parent}:{stage.env.get('LD_LIBRARY_PATH', '')}"
    (finding,) = stage.script("import engine", "env", setting, try_fixes=True).findings
    assert finding.cause == "library-shadowed" and finding.fix.env and not finding.fix.verified
    assert "sets LD_LIBRARY_PATH itself" in str(finding.evidence)


def test_a_driver_that_prints_after_its_answer(stage):
    source = 'int cuInit(int) { puts("goodbye"); return 803; }'  # C holds it back until the end
    stage.search(stage.library("../../driver/libcuda.so.1", source).parent)
    report = stage.script("sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) > 0)")
    assert verdicts(report) == [("driver-mismatch", "libcuda.so.1")]


def test_a_build_without_cuda_under_a_shell_that_fails_with_it(stage):
    here = Environment(stage)
    files = {"torch/__init__.py": "raise OSError('no GPU')\n", "torch/version.py": "cuda = None\n"}
    here.install("torch", "2.5.1", files)
    stage.env = here.env
    report = stage.run("sh", "-c", f"{here.python} -c 'import torch'; exit $?")
    assert verdicts(report) == [("cpu-only-build", None)]


def test_a_program_with_a_sanitizer_is_healthy(stage):
    source = stage.write("checked.cpp", "int main() {}")
    subprocess.run(["c++", "-fsanitize=leak", source, "-o", f"{source}.out"], check=True)
    assert stage.run(f"{source}.out").ok


def test_a_programs_own_alarm_is_not_blamed_on_another_process(stage):
    report = stage.script("import signal; signal.setitimer(0, 0.01); signal.pause()")
    assert "ended by SIGALRM" in report.verdict and "outside" not in str(report)


def test_a_build_under_another_name_has_its_requirements_read(stage):
    here, source = Environment(stage), "from google.protobuf import runtime_version\n"
    here.install("tensorflow-cpu", "2.20.0", {"tensorflow/__init__.py": source}, ["protobuf>=5.28"])
    here.install("protobuf", "3.19.6", {"google/protobuf/__init__.py": "\n"})
    assert "protobuf>=5.28" in here.imports("tensorflow")[0].fix.commands[-1]
