"""Which copies are worth a probe."""

from collections.abc import Iterator
from pathlib import Path

from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.places import OVERRIDE
from cudaward_doctor.installed.surroundings import Surroundings
from cudaward_doctor.survey.inventory import Entry
from cudaward_doctor.survey.probes import Target
from cudaward_doctor.toolkits import Toolkit

# In the order of loading. cuDNN looks for NVRTC by name, and takes one that is already there.
LIBRARIES = ("cudart", "cublas", "nvrtc", "cudnn", "cufft", "cusolver")


def rounds(
    entries: list[Entry], toolkit: Toolkit | None, surroundings: Surroundings
) -> Iterator[list[Target]]:
    """First one set: the worker's toolkit, or else the first that is found. Then, each alone,
    the copies that LD_LIBRARY_PATH gives to any program that asks by name."""
    usable = [e for e in entries if e.is_usable and not e.copy.name.is_private]
    allowed = [e for e in usable if e.copy.place == OVERRIDE or not surroundings.env.get(OVERRIDE)]
    majors = (_major(entry) for entry in allowed if entry.copy.name.stem in LIBRARIES)
    major = toolkit.major if toolkit else next(filter(None, majors), None)
    of_major = [each.copy for each in allowed if major is None or _major(each) in (None, major)]
    chosen: dict[str, Path] = {}
    for library in LIBRARIES:
        fitting = [copy.path for copy in of_major if copy.name.stem == library]
        path = toolkit.find(library) if toolkit else None
        if path and (library in LIBRARIES[:3] or path in fitting):
            chosen[library] = path
        elif fitting:
            chosen[library] = fitting[0]
    yield [Target(library, str(path)) for library, path in chosen.items()]
    tried = {path.resolve() for path in chosen.values()}
    for copy in (entry.copy for entry in usable if entry.rule == "LD_LIBRARY_PATH"):
        if copy.name.stem in LIBRARIES and copy.real not in tried:
            yield [Target(copy.name.stem, str(copy.path))]


def _major(entry: Entry) -> int | None:
    release = catalog.release_of(entry.copy.identity)
    if release is None and entry.owner:  # cuDNN's own version says nothing of its CUDA
        release = entry.owner.name.partition("-cu1")[2] and entry.owner.name[-2:]
    return next(iter(names.numbers(release or "")), None)
