"""What keeps a file that loads from using a GPU."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from cudaward_doctor import installed
from cudaward_doctor.installed.builds import WITHOUT_CUDA, finding_for
from cudaward_doctor.installed.catalog import is_of_cuda
from cudaward_doctor.installed.kernel import mac_driver_finding
from cudaward_doctor.loaders.case import Case
from cudaward_proto.report import Finding, Fix

# Files that, in a build for CUDA, hold or link to its kernels; and the module that each is of.
_CORES = (
    (r"_pywrap_tensorflow(_internal)?\.(so|pyd)|libtensorflow\..*", "tensorflow"),
    (r"(lib)?torch_python\.(so|dylib|dll)", "torch"),
    (r"libmxnet\..*", "mxnet"),
    (r"libpaddle\..*", "paddle"),
)


def findings(case: Case) -> list[Finding]:
    found = list(_cpu_only(case))
    if case.model.format == "mach-o" and any(is_of_cuda(node.leaf) for node in case.tree.walk()):
        found += filter(None, [mac_driver_finding(case.around.root)])
    return found


def _cpu_only(case: Case) -> Iterator[Finding]:
    """Only of a framework's main binary: no other file is expected to have CUDA."""
    tree = case.tree
    assert tree.path
    stated = installed.cpu_only_finding(tree.path, case.around)
    if stated and os.path.basename(stated.library or "") == tree.leaf:
        yield stated
        return
    module = next((module for core, module in _CORES if re.fullmatch(core, tree.leaf)), None)
    if module is None or not all(
        node.state in ("shared", "assumed") or (node.binary and node.binary.has_gpu_code is False)
        for node in tree.walk()
    ):
        return
    if any(is_of_cuda(node.leaf) for node in tree.walk()):
        return
    path = case.shown(tree.path)
    evidence = f"{path} links to no CUDA library, and holds no GPU code."
    summary = WITHOUT_CUDA.format(f"This {module}")
    finding = Finding("cpu-only-build", path, summary, [evidence], Fix("Install a GPU build."))
    for framework in installed.frameworks(replace(case.around, sys_path=())):
        if framework.name == module:
            known = finding_for(replace(framework, evidence=evidence), case.around)
            finding = replace(known, library=path)
    yield finding
