"""Libraries and packages that are not where, or as, they usually are."""

import os

import pytest

from tests.doctor.replay.environment import Environment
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
