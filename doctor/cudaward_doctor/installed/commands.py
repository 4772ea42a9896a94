"""Runs a program that should answer quickly, and that a broken machine may keep from answering."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any


def run(
    command: Sequence[str], env: Mapping[str, str], seconds: int, *, with_stderr: bool = True
) -> tuple[int | None, str]:
    """Its exit status and its output; or None, and why it has neither."""
    try:
        process = subprocess.Popen(
            command,
            env={"PATH": os.defpath, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if with_stderr else subprocess.DEVNULL,
            errors="replace",
            start_new_session=True,  # so that the programs that it runs can be ended with it
        )
    except OSError as error:
        return None, str(error)
    try:
        output, _ = process.communicate(timeout=seconds)
        return process.returncode, output
    except subprocess.TimeoutExpired:
        return None, f"it did not finish in {seconds} s"
    finally:
        if process.returncode is None:
            # Not even SIGKILL ends a process that is stuck in a driver, so the wait is short.
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate(timeout=1)


def json_from(command: Sequence[str], env: Mapping[str, str], seconds: int) -> Any:
    """Its last line of JSON, which a library's output may follow. None if there is none."""
    for line in reversed(run(command, env, seconds, with_stderr=False)[1].splitlines()):
        with suppress(ValueError):
            if isinstance(answer := json.loads(line), list | dict):
                return answer
    return None
