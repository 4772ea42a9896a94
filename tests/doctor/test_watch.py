"""A watched process starts, runs, stops and ends as any other does."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from cudaward_doctor.watch import WatchedProcess
from tests.doctor.watching import PREAMBLE, Target, either_way, needs_known_cpu, python, wait_until

pytestmark = needs_known_cpu

SLEEP = "ready(); time.sleep(600)"


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def is_stopped(pid):
    return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


@either_way
def test_an_exit_gives_its_status_and_output_and_leaves_nothing(tmp_path, sandbox):
    command = ["sh", "-c", "echo out; echo err >&2; exit 7"]
    with Target(tmp_path, command, sandbox=sandbox) as target:
        outcome = target.outcome()
    assert (outcome.exit_status, outcome.signal, outcome.output) == (7, None, "out\nerr\n")
    assert not outcome.from_outside and not outcome.hung
    assert outcome.traced == (sandbox is None)
    assert list(target.scratch.iterdir()) == []
    assert not psutil.pid_exists(target.pid)
    target.process.end_as_hung()
    assert target.outcomes.empty()


@pytest.mark.parametrize(
    ("command", "cwd", "error"),
    [
        ("/no/such/program", "/", FileNotFoundError),
        ("/dev/null", "/", PermissionError),
        ("true", "/no/such/folder", FileNotFoundError),
    ],
)
def test_a_command_that_cannot_start_raises(tmp_path, command, cwd, error):
    ends = []
    with pytest.raises(error):
        WatchedProcess([command], env=os.environ, cwd=cwd, scratch=tmp_path, on_end=ends.append)
    assert ends == [] and list(tmp_path.iterdir()) == []


def test_only_the_given_descriptors_are_inherited(tmp_path):
    given, withheld = os.pipe()
    os.set_inheritable(withheld, True)
    pipe = os.readlink(f"/proc/self/fd/{given}")
    with python(tmp_path, SLEEP, pass_fds=[given]) as target:
        os.close(given)
        os.close(withheld)
        target.wait_until_ready()
        held = {}
        for link in Path(f"/proc/{target.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                held[int(link.name)] = os.readlink(link)
        assert [number for number, target in held.items() if target == pipe] == [given]
        assert os.getpgid(target.pid) == target.pid


def test_output_is_bounded_and_need_not_be_text(tmp_path):
    with python(tmp_path, r"os.write(1, b'x' * 2_000_000 + b'\xff end'); os._exit(1)") as target:
        output = target.outcome().output
    assert output.endswith("x\ufffd end") and len(output) < 10_000


@either_way
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV, signal.SIGINT])
def test_a_signal_from_outside_is_known_as_such(tmp_path, sandbox, number):
    with python(tmp_path, SLEEP, sandbox=sandbox) as target:
        os.kill(target.wait_until_ready().pid, number)
        outcome = target.outcome()
    assert (outcome.signal, outcome.from_outside) == (number.name, True)
    assert outcome.stacks.native_stack == outcome.stacks.python_stack == ()
    assert any("libc.so" in path for path in outcome.loader.loaded)


def test_a_signal_that_the_process_sends_itself_is_its_own(tmp_path):
    with python(tmp_path, "os.kill(os.getpid(), signal.SIGTERM)") as target:
        outcome = target.outcome()
    assert (outcome.signal, outcome.from_outside) == ("SIGTERM", False)


def test_a_kill_is_heard_at_any_point_of_starting_threads(tmp_path):
    script = "ready()\nwhile True: threading.Thread(target=int).start()"
    for attempt in range(6):
        with python(tmp_path / str(attempt), script) as target:
            if attempt % 2:
                target.wait_until_ready()
        assert (target.outcome().signal, target.outcome().from_outside) == ("SIGKILL", True)


@either_way
def test_stop_and_continue_work(tmp_path, sandbox):
    reader, writer = os.pipe()
    script = f"""
thread = threading.Thread(target=lambda: os._exit(os.read({reader}, 1)[0]))
thread.start(); ready(); thread.join()
"""
    with python(tmp_path, script, pass_fds=[reader], sandbox=sandbox) as target:
        os.kill(target.wait_until_ready().pid, signal.SIGSTOP)
        threads = [thread.id for thread in psutil.Process(target.pid).threads()]
        wait_until(lambda: all(map(is_stopped, threads)))
        os.write(writer, b"\x05")
        with python(tmp_path / "meanwhile", "") as other:
            other.outcome()
        assert all(map(is_stopped, threads))
        os.kill(target.pid, signal.SIGCONT)
        assert target.outcome().exit_status == 5
    os.close(reader)
    os.close(writer)


@either_way
def test_a_stopped_process_can_be_ended_as_hung(tmp_path, sandbox):
    with python(tmp_path, SLEEP, sandbox=sandbox) as target:
        os.kill(target.wait_until_ready().pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(target.pid))
        target.process.end_as_hung()
        target.process.end_as_hung()
        outcome = target.outcome()
    assert (outcome.hung, outcome.signal, outcome.from_outside) == (True, None, False)
    assert outcome.stacks.native_stack and "<module>" in outcome.stacks.python_stack[-1]


def test_helpers_run_untraced_and_end_with_the_process(tmp_path):
    script = """
import subprocess
helper = subprocess.Popen(["sleep", "600"])
print(helper.pid, file=open("helper", "w"), flush=True)
"""
    with python(tmp_path, script + SLEEP) as target:
        target.wait_until_ready()
        helper = psutil.Process(int((tmp_path / "helper").read_text()))
        assert "TracerPid:\t0\n" in Path(f"/proc/{helper.pid}/status").read_text()
        assert not [name for name in helper.environ() if name.startswith("LD_DEBUG")]
    wait_until(lambda: is_gone(helper))


def test_watchers_and_popen_each_reap_their_own(tmp_path):
    with ExitStack() as stack:
        targets = [
            stack.enter_context(Target(tmp_path / str(n), ["sh", "-c", f"sleep 0.1; exit {n}"]))
            for n in range(4)
        ]
        others = [subprocess.Popen(["sh", "-c", f"exit {n}"]) for n in range(10, 14)]
        assert [target.outcome().exit_status for target in targets] == [0, 1, 2, 3]
    assert [other.wait() for other in others] == [10, 11, 12, 13]


def test_the_end_is_reported_when_the_evidence_is_lost(tmp_path):
    with python(tmp_path, SLEEP) as target:
        target.wait_until_ready()
        for file in target.scratch.glob("*/*"):
            file.unlink()
    assert (target.outcome().signal, target.outcome().loader) == ("SIGKILL", None)


def watcher_script(tmp_path, sandbox, child_script, then):
    return f"""
import os, pathlib, queue, sys
from cudaward_doctor.watch import WatchedProcess
if {sandbox is not None}:
    from tests.doctor.watching import forbid_ptrace
    forbid_ptrace()
ends = queue.SimpleQueue()
process = WatchedProcess(
    [sys.executable, "-c", {PREAMBLE + child_script!r}],
    env=os.environ, cwd={str(tmp_path)!r}, scratch=pathlib.Path({str(tmp_path)!r}), on_end=ends.put,
)
{then}
"""


@either_way
def test_an_idle_watcher_sleeps_and_its_death_kills_the_process(tmp_path, sandbox, pytestconfig):
    script = watcher_script(tmp_path, sandbox, SLEEP, "ends.get()")
    with subprocess.Popen([sys.executable, "-c", script], cwd=pytestconfig.rootpath) as watcher:
        try:
            wait_until((tmp_path / "ready").exists)
            (target,) = psutil.Process(watcher.pid).children()
            threads = [psutil.Process(t.id) for t in psutil.Process(watcher.pid).threads()]
            wait_until(lambda: all(t.status() == psutil.STATUS_SLEEPING for t in threads))
            wakeups = [thread.num_ctx_switches() for thread in threads]
            subprocess.run(["sleep", "0.2"], check=True)
            assert [thread.num_ctx_switches() for thread in threads] == wakeups
        finally:
            watcher.kill()
    wait_until(lambda: is_gone(target))


@pytest.mark.parametrize(
    ("child_script", "imported"),
    [("os.kill(os.getpid(), signal.SIGKILL)", "[]"), ("os.abort()", "['elftools']")],
)
def test_only_a_crash_makes_the_watcher_import_more(tmp_path, child_script, imported):
    then = "ends.get(); print([name for name in ('elftools', 'numpy') if name in sys.modules])"
    script = watcher_script(tmp_path, None, child_script, then)
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == imported


def test_a_process_whose_watcher_is_already_gone_ends_itself():
    env = {**os.environ, "CUDAWARD_WATCHER_PID": str(os.getppid())}
    assert subprocess.run([sys.executable, "-c", PREAMBLE], env=env).returncode == -signal.SIGKILL
