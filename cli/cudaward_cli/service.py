"""`cudaward service`. What the manager's files hold is `cudaward_launchd`'s business."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from cudaward_cli.output import Failure, failure_to_dict, json_option, say
from cudaward_proto.errors import Error

manager_option = click.option(
    "--manager",
    type=click.Choice(["launchd", "systemd"]),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="By default, this system's.",
)


@click.group()
def service() -> None:
    """Have launchd or systemd run the daemon, as this user."""


@service.command()
@manager_option
@json_option
def install(manager: str, as_json: bool) -> None:
    """Install and start the service, and run a job on it.

    It records this Python and the CUDA folders in force. A daemon that is running is stopped.
    """
    from cudaward_cli import installation

    result: dict[str, Any] = {"manager": manager, "installed": False}
    with _reporting(result, as_json):
        result |= installation.install(manager)
        if not as_json:
            if result["replaced"]:
                say(f"Stopped the daemon that was running (pid {result['replaced']}).")
            for file in result["files"]:
                say(f"Wrote {file}")
            say(f"{manager} is running the daemon (pid {result['pid']}).")
        result["device"] = installation.run_a_job()
        if not as_json:
            say(f"A job ran on {result['device']}.")


@service.command()
@manager_option
@json_option
def uninstall(manager: str, as_json: bool) -> None:
    """Stop the service and remove it. Clients then start a daemon by themselves."""
    from cudaward_cli import installation

    result: dict[str, Any] = {"manager": manager}
    with _reporting(result, as_json):
        result["removed"] = removed = installation.uninstall(manager)
        if not as_json:
            say("\n".join(f"Removed {file}" for file in removed) or "No service is installed.")


@service.command("print")
@manager_option
@json_option
def print_files(manager: str, as_json: bool) -> None:
    """Show the files that install would write, and change nothing."""
    from cudaward_cli import installation

    result: dict[str, Any] = {"manager": manager}
    with _reporting(result, as_json):
        result["files"] = files = installation.files(manager)
        if not as_json:
            texts = (
                text if len(files) == 1 else f"# {path!r}\n{text}" for path, text in files.items()
            )
            sys.stdout.buffer.write("\n".join(texts).encode())  # UTF-8, whatever the locale


@contextmanager
def _reporting(result: dict[str, Any], as_json: bool) -> Iterator[None]:
    """With --json, what has been done is printed even if the next step fails."""
    try:
        yield
    except (Error, Failure, OSError) as error:
        result |= failure_to_dict(error)
        raise
    finally:
        if as_json:
            print(json.dumps(result, indent=2))
