"""What a crash costs an actor's callers, by default and with `restart=True`."""

import ctypes
import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import cudaward
from cudaward._actors.joining import ActorConnection
from cudaward._connection.session import Session
from cudaward._own_code.requests import OwnRequest
from tests.actors.models import Model, described, kept_busy
from tests.machine import eventually, freeze, is_gone
from tests.native import build_library


def test_by_default_state_is_precious(home, gpu, tmp_path):
    seeker = '#include <dlfcn.h>\nstatic void* optional = dlopen("libnever.so", RTLD_NOW);'
    library = build_library(tmp_path, "libseeker.so", seeker)
    model = gpu.actor(Model, tmp_path / "builds", name="precious")
    model.run(lambda _: bool(ctypes.CDLL(library)))
    with home.connect() as other:
        bystander = other.lookup("precious")
        with kept_busy(gpu, model, tmp_path):
            guilty, queued = gpu.submit(model.double, "crash"), gpu.submit(model.note, 1)
        assert type(queued.exception()) is cudaward.ActorLost
        with pytest.raises(cudaward.WorkerCrashed, match=r"method Model\.double") as caught:
            guilty.result()
        assert caught.value.report.crash.signal == "SIGSEGV" and "libnever" not in str(caught.value)
        for later in (queued.result, model.pid, model.pid, bystander.pid):
            with pytest.raises(cudaward.ActorLost, match=r"SIGSEGV.*restart=True"):
                later()
    assert (tmp_path / "builds").read_text() == "." and described(home, "precious") is None


@pytest.mark.parametrize(
    ("deed", "error"), [("crash", cudaward.WorkerCrashed), ("hang", cudaward.JobTimeout)]
)
def test_only_the_call_that_kills_it_again_alone_fails(home, gpu, tmp_path, deed, error):
    timeout = 0.7 if deed == "hang" else None
    model = gpu.actor(Model, name=deed, restart=True, timeout=timeout, linger=0)
    with home.connect() as other:
        theirs = other.lookup(deed)
        with kept_busy(gpu, model, tmp_path):
            before, guilty, after = (
                gpu.submit(model.double, value) for value in (1, f"{deed}:{tmp_path}/tries", 3)
            )
            innocent = other.submit(theirs.double, np.ones(100_000))
        with pytest.raises(error, match="again, with the call alone"):
            guilty.result()
        assert (before.result(), after.result(), innocent.result().sum()) == (2, 6, 200_000)
    assert (tmp_path / "tries").read_text() == ".." and described(home, deed)["restarts"] == 2


def test_generators_go_on_after_a_restart_if_they_repeat_themselves(gpu):
    model = gpu.actor(Model, restart=True)
    numbers, pids = model.count(5), model.pids()
    assert (next(numbers), next(numbers)) == (0, 1)
    os.kill(pid := next(pids), signal.SIGKILL)
    eventually(lambda: is_gone(pid))
    assert list(numbers) == [2, 3, 4]
    with pytest.raises(cudaward.ActorLost, match="gave other items"):
        next(pids)
    fatal = model.count(5, fatal=1)
    assert next(fatal) == 0
    with pytest.raises(cudaward.WorkerCrashed):
        next(fatal)
    assert list(fatal) == []


def test_a_factory_that_fails_when_it_is_run_again_fails_the_waiting_calls(gpu, tmp_path):
    (folder := tmp_path / "mounted").mkdir()
    model = gpu.actor(Model, folder / "builds", restart=True)
    pid = model.pid()
    folder.rename(tmp_path / "away")
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(cudaward.ActorLost, match=r"(?s)next call will try.*FileNotFoundError"):
        model.pid()
    folder.mkdir()
    assert model.pid() != pid


def test_a_callers_timeout_or_ctrl_c_ends_only_its_wait(home, model, tmp_path):
    gate = tmp_path / "gate"
    with home.connect(timeout=0.2) as hasty, ThreadPoolExecutor(1) as thread:
        theirs = hasty.lookup("standing")
        slow, behind = hasty.submit(theirs.wait_for, gate), thread.submit(theirs.note, "behind")
        with pytest.raises(cudaward.JobTimeout, match="goes on running it"):
            slow.result()
        gate.touch()
        assert behind.result() == 1

    gate = tmp_path / "second"
    child = home.start_script(f"""
        model = cudaward.connect().lookup("standing")
        try:
            model.run(lambda self: self.note(self.wait_for({str(gate)!r})))
        except KeyboardInterrupt:
            print("interrupted")
        print(model.take_notes())
    """)
    eventually(gate.with_suffix(".reached").exists)
    child.send_signal(signal.SIGINT)
    assert child.stdout.readline() == "interrupted\n"
    gate.touch()
    assert child.stdout.readline() == "['behind', 'opened']\n"


def test_a_restart_of_the_daemon_is_only_a_pause(plain_machine, tmp_path):
    machine = plain_machine
    machine.script(
        """
        from tests.actors.models import Model
        os.environ["OF_THE_CREATOR"] = "yes"
        cudaward.connect().actor(Model, "builds", name="lasting", restart=True)
        """,
        env={"PYTHONPATH": str(Model.ROOT)},
    )
    gpu, other = machine.connect(), machine.connect()
    model, theirs, precious = gpu.lookup("lasting"), other.lookup("lasting"), gpu.actor(Model)
    numbers = model.count(3)
    assert next(numbers) == 0
    freeze(frozen := model.pid())
    with ThreadPoolExecutor(1) as thread:
        futures = [gpu.submit(model.note, np.zeros(size)) for size in (1, 100_000, 1)]
        waiting = thread.submit(theirs.run, lambda _: os.environ["OF_THE_CREATOR"])
        machine.await_pending(4)
        os.kill(machine.status()["pid"], signal.SIGKILL)
        if sys.platform != "linux":  # a stopped process cannot notice its parent's death
            os.kill(frozen, signal.SIGKILL)
        assert futures[2].result() == 3 and waiting.result() == "yes"
    assert [future.result() for future in futures] == [1, 2, 3] and list(numbers) == [1, 2]
    assert (machine.folder / "builds").read_text() == ".."
    with pytest.raises(cudaward.ActorLost, match="the one that had it has ended"):
        precious.pid()


def test_a_large_result_outlives_the_actor_that_has_given_it(gpu, monkeypatch):
    model, values = gpu.actor(Model), np.arange(100_000)
    pid, output = model.pid(), OwnRequest.output

    def late_output(request):
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not request.session.is_alive())
        return output(request)

    monkeypatch.setattr(OwnRequest, "output", late_output)
    assert np.array_equal(model.echo(values), values)
    with pytest.raises(cudaward.ActorLost):
        model.pid()


def test_a_handle_that_is_slow_to_find_the_new_daemon_still_has_its_actor(plain_machine):
    gpu = plain_machine.connect()
    model = gpu.actor(Model, restart=True)
    early = pickle.loads(pickle.dumps(model))
    plain_machine.cli("stop")
    pid = early.pid()
    del early
    eventually(lambda: is_gone(pid))
    assert model.note("late") == 1


def test_a_call_that_is_cancelled_as_it_moves_to_a_new_daemon_does_not_run(
    plain_machine, monkeypatch
):
    gpu, has_moved = plain_machine.connect(), threading.Event()
    model = gpu.actor(Model, restart=True)
    freeze(frozen := model.pid())
    future = gpu.submit(model.note, "once")
    future.add_done_callback(lambda _: has_moved.set())
    send = ActorConnection.send

    def lose_the_daemon(*_):
        os.kill(plain_machine.status()["pid"], signal.SIGKILL)
        with suppress(ProcessLookupError):
            os.kill(frozen, signal.SIGKILL)
        has_moved.wait(1.5)

    monkeypatch.setattr(ActorConnection, "send", lambda *args: (send(*args), has_moved.set()))
    monkeypatch.setattr(Session, "prepare_to_withdraw", lose_the_daemon)
    if is_cancelled := future.cancel():
        assert model.take_notes() == []
    assert is_cancelled or future.result() == 1
