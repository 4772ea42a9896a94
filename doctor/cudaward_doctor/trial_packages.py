"""Install a proposal's packages in a throw-away folder, to stand before the user's own."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from itertools import product
from pathlib import Path

from cudaward_doctor.cause import Verdict
from cudaward_doctor.facts import NotFound
from cudaward_doctor.installed import variables
from cudaward_doctor.installed.places import glob

# Only wheels, since building runs a package's own code, for minutes.
_ONLY_WHEELS = "--only-binary=:all:"
_QUIETLY = ("--disable-pip-version-check", "--no-input", "--progress-bar=off")
_FLAGS = ("--upgrade", "--force-reinstall", "--no-deps", "--no-cache-dir", "--no-build-isolation")


class NotInstalled(Exception):
    pass


def install(
    group: list[Verdict], folder: str, env: Mapping[str, str], announce: Callable[[str], None]
) -> variables.Changes:
    """Gives the variables under which a program takes the new packages. Raises NotInstalled."""
    host, site = group[0].fact.host, Path(folder, "site-packages")
    assert host.disk
    arguments = list(dict.fromkeys(word for each in group for word in each.proposal.install))
    if "--no-build-isolation" in arguments:
        raise NotInstalled("it compiles the package, which can take an hour.")
    index = arguments[arguments.index("--index-url") :][:2] if "--index-url" in arguments else []
    wanted = [word for word in arguments if word not in (*_FLAGS, *index)]
    python = host.disk.python or sys.executable
    has_pip = "pip" in host.packages
    pip = [python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", python]
    alone = "--no-deps" in arguments
    needs = "" if alone else ", and what that needs,"
    announce(f"Downloading {' '.join(wanted)}{needs} into a temporary folder, to try the fix")
    if not alone:
        # With --target pip ignores what is installed, so it is first asked what it would add.
        plan = Path(folder, "plan.json")
        _run([*pip, "install", "--dry-run", "--report", str(plan), *arguments], env, announce)
        added = (each["metadata"] for each in json.loads(plan.read_bytes())["install"])
        if not (wanted := [f"{each['name']}=={each['version']}" for each in added]):
            raise NotInstalled("pip would install nothing.")
        announce(f"That is {' '.join(wanted)}")
    aside = ("--no-deps", "--no-compile", "--target", str(site))
    _run([*pip, "install", *aside, *index, *wanted], env, announce)
    return _ahead_of_the_users(group, site, env)


def in_reach(
    faults: list[Verdict], folder: str, env: Mapping[str, str], changes: variables.Changes
) -> variables.Changes | None:
    """Wider `changes`, if a run path of the user's would lead to what a real install adds."""
    wider = changes
    for fact in (each.fact for each in faults):
        if isinstance(fact, NotFound) and fact.search:
            for place, site in product(fact.search.searched, fact.search.around.sites):
                if place.is_relative_to(site) and not place.exists():
                    new = Path(folder, "site-packages", place.relative_to(site))
                    if new.is_dir():
                        during = variables.applied(env, wider)
                        wider = wider | variables.with_entry(during, fact.host.variable, str(new))
    return None if wider is changes else wider


def _run(command: list[str], env: Mapping[str, str], announce: Callable[[str], None]) -> None:
    # What breaks the user's program must not break pip.
    quiet = variables.applied({**env, "PYTHONDONTWRITEBYTECODE": "1"}, {"LD_PRELOAD": None})
    with subprocess.Popen(
        [*command, _ONLY_WHEELS, *_QUIETLY],
        env=quiet,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        last = "pip failed"
        try:
            for line in filter(None, map(str.strip, process.stdout or ())):
                last = line
                if line.startswith("Downloading ") and ".metadata" not in line:
                    announce(f"pip is fetching {line.partition(' ')[2].rpartition('/')[2]}")
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise NotInstalled(last)


def _ahead_of_the_users(
    group: list[Verdict], site: Path, env: Mapping[str, str]
) -> variables.Changes:
    host, proposal = group[0].fact.host, group[0].proposal
    assert host.disk
    found = glob(site, "*/*/lib") + glob(site, "*/lib")
    new_folders = [folder for folder in found if folder.parent.name != "torch"]
    # A wheel finds NVIDIA's by a path from its own folder, and `nvidia` must stay one package.
    for theirs in (each for own in host.disk.sites for each in glob(own, "nvidia/*")):
        if not os.path.lexists(ours := site / "nvidia" / theirs.name):
            ours.parent.mkdir(exist_ok=True)
            ours.symlink_to(theirs)
    changes = {**proposal.env, "PYTHONDONTWRITEBYTECODE": "1"}
    changes |= variables.with_entry(env, "PYTHONPATH", str(site), first=True)
    culprits = {os.path.basename(each.library or "") for each in group}
    for file in (folder / name for folder in new_folders for name in culprits if name):
        if file.is_file() and host.system == "linux":
            during = variables.applied(env, changes)
            changes |= variables.with_entry(during, host.variable, str(file.parent), first=True)
            if not proposal.env:  # it takes the place of a file that a run path may lead to
                changes |= variables.with_entry(during, "LD_PRELOAD", str(file), first=True)
    return changes
