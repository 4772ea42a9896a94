"""What the commands write to a terminal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import click

from cudaward_proto.errors import ReportedError
from cudaward_proto.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
# Each command says for itself why a file cannot be used.
PATH = click.Path(readable=False, path_type=Path)


class Failure(Exception):
    """Ends a command with one message and no traceback."""

    status = 1


class BadUsage(Failure):
    status = 2


@contextmanager
def attempt_to(action: str, failure: type[Failure] = Failure) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise failure(f"cannot {action}: {error.strerror or error}") from None


def failure_to_dict(error: Exception) -> dict[str, Any]:
    report = error.report.to_dict() if isinstance(error, ReportedError) else None
    return {"error": type(error).__name__, "message": str(error), "report": report}


def say(text: str, stream: TextIO | None = None) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=stream, flush=True)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
