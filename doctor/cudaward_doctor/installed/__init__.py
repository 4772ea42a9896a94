"""What is on this machine's disk. Files are read, and never loaded or imported.

surroundings  where to look: an environment, an interpreter and a root folder
variables     changes to the loader's variables
places        the usual homes of libraries, in order
names         what a library's file name says, on any system
copies        every file of one library
catalog       CUDA's libraries, and the packages that provide them
owners        which package put a file there
search        why each copy did not serve
missing       why a library was not found, and the fix
remedies      fixes that install or replace a library
builds        frameworks, and the CUDA that each was built for (from the rows of framework_kinds)
kernel        what is wrong with the driver's kernel module
compilers     nvcc and its host compiler, which are run
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cudaward_doctor.installed.builds import Framework, cpu_only_finding, frameworks
    from cudaward_doctor.installed.compilers import compiler_finding
    from cudaward_doctor.installed.copies import Copy, copies_of
    from cudaward_doctor.installed.missing import explain_missing
    from cudaward_doctor.installed.owners import Package, owner_of
    from cudaward_doctor.installed.surroundings import Surroundings, surroundings_of

__all__ = [
    "Copy",
    "Framework",
    "Package",
    "Surroundings",
    "compiler_finding",
    "copies_of",
    "cpu_only_finding",
    "explain_missing",
    "frameworks",
    "owner_of",
    "surroundings_of",
]
_MODULES = ("surroundings", "owners", "copies", "builds", "missing", "compilers")


def __getattr__(name: str) -> object:
    # A worker needs only `places` to start, and should not pay for the readers of binaries.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
