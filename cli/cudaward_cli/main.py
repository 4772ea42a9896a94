"""The commands. Each imports what it needs when it runs, so that none needs NumPy to start."""

import json
import sys
from math import inf
from pathlib import Path

import click

from cudaward_cli.doctor import doctor
from cudaward_cli.output import PATH, BadUsage, Failure, failure_to_dict, json_option, say
from cudaward_cli.remote import Commands
from cudaward_cli.service import service
from cudaward_proto.errors import Error


@click.group(
    cls=Commands,
    commands=[service, doctor],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cudaward")
def app() -> None:
    """Run GPU jobs in a supervised worker, with CUDA's crashes contained and explained."""


@app.command()
@click.argument("a", metavar="A.npy", type=PATH)
@click.argument("b", metavar="B.npy", type=PATH)
@click.option("--output", "-o", metavar="C.npy", type=PATH, required=True)
@click.option("--device", help="auto, gpu, gpu:N or cpu.")
@click.option("--tf32", is_flag=True, help="Trade precision for speed.")
@click.option("--timeout", metavar="SECONDS", type=float, help="How long the job may run.")
@json_option
def matmul(
    a: Path,
    b: Path,
    output: Path,
    device: str | None,
    tf32: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Multiply two .npy files, as numpy.matmul does."""
    from cudaward_cli.products import multiply_files

    try:
        summary = multiply_files(a, b, output, device=device, tf32=tf32, timeout=timeout)
    except (Error, Failure) as error:
        if as_json:
            print(json.dumps(failure_to_dict(error), indent=2))
        raise
    if as_json:
        print(json.dumps(summary, indent=2))
    else:  # not on stdout, which may be the output
        say("{output}: {dtype} {shape}, computed on {device}".format_map(summary), sys.stderr)


@app.command()
@click.option(
    "--idle-exit", metavar="SECONDS", type=click.FloatRange(0), help="Exit when idle so long."
)
@click.option("--service-format", type=int, hidden=True)  # installed services hold this for good
def serve(idle_exit: float | None, service_format: int | None) -> None:
    """Run the daemon in the foreground.

    There is no need to: clients start one by themselves.
    """
    from cudaward_daemon import main as daemon

    idle_limit = inf if idle_exit is None else idle_exit
    if service_format is None:
        daemon.serve(idle_limit)
    else:
        sys.exit(daemon.serve_for_manager(service_format, idle_limit))


@app.command()
@json_option
def status(as_json: bool) -> None:
    """Show the daemon's devices, workers, clients and published arrays.

    Exits 1, and says why, if no daemon is running or if it could not run a job now.
    """
    from cudaward_cli import health, overview

    state = health.examine()
    if as_json:
        print(json.dumps(state, indent=2))
    else:
        say(overview.describe(state))
    sys.exit(0 if state["healthy"] else 1)


@app.command()
@click.option(
    "--interval",
    "-d",
    metavar="SECONDS",
    type=click.FloatRange(0.05, 3600),
    default=1.0,
    help="Between samples.",
)
@click.option("--count", "-n", type=click.IntRange(1), help="Exit after so many samples.")
@json_option
def top(interval: float, count: int | None, as_json: bool) -> None:
    """Watch who uses the devices. Press q to leave.

    Into a pipe, or with --json, it prints one sample, or as many as --count asks for.
    """
    from cudaward_cli.top import watch

    if interval != interval:  # NaN is within every range
        raise click.BadParameter("nan is not a number of seconds", param_hint="--interval")
    sys.exit(watch(interval, count, as_json=as_json))


@app.command()
@click.argument("which", metavar="[ID]", required=False)
@click.option("--verbose", "-v", is_flag=True, help="Show whole stacks and the loader's trace.")
@json_option
def crashes(which: str | None, verbose: bool, as_json: bool) -> None:
    """List the saved reports of workers' deaths, or show one.

    ID may be `latest`, or any start of an id that no other shares.
    """
    from cudaward_cli import crashes

    if which is None:
        sys.exit(crashes.show_all(as_json=as_json))
    crashes.show_one(which, verbose=verbose, as_json=as_json)


@app.command()
@click.option("--lines", "-n", type=click.IntRange(0), default=100, help="How many to show.")
@click.option("--follow", "-f", is_flag=True, help="Wait for more.")
@json_option
def logs(lines: int, follow: bool, as_json: bool) -> None:
    """Show the end of the daemon's log, crash reports included."""
    from cudaward_cli.logs import show_log

    if follow and as_json:
        raise BadUsage("--follow and --json cannot be used together")
    show_log(lines, follow=follow, as_json=as_json)


@app.command()
@json_option
def stop(as_json: bool) -> None:
    """Stop the daemon, giving the jobs in hand five seconds to finish."""
    from cudaward_cli import daemon

    pid = daemon.stop()
    if as_json:
        print(json.dumps({"stopped": pid}))
    else:
        say("No daemon is running." if pid is None else f"Stopped the daemon (pid {pid}).")


def main() -> None:
    try:
        app(prog_name="cudaward")
    except (Error, Failure, OSError) as error:
        say(f"cudaward: {error}", sys.stderr)
        sys.exit(error.status if isinstance(error, Failure) else 1)
