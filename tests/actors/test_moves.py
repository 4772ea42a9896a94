"""What another thread, a handler or Ctrl-C can do as a call is cancelled or loses its session."""

import os
import signal
from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pytest

import cudaward
from cudaward._actors.methods import MethodCall
from cudaward._connection.session import Session
from cudaward_proto import control
from tests.actors.models import Model
from tests.client.test_races import ctrl_c, every_line
from tests.machine import PATIENCE, eventually, freeze


def answered_and_uncollected(model, values, count):
    calls = [MethodCall(model._actor, "echo", (values,), {}, None) for _ in range(count)]
    for call in calls:
        call.request.session.run(call.request)
    return calls


def test_a_handler_may_cancel_a_call_while_another_thread_cancels_one(home):
    home.script("""
        import threading
        from cudaward._connection.session import Session
        from tests.actors.models import Model
        gpu = cudaward.connect()
        model = gpu.actor(Model)
        busy = gpu.submit(model.wait_for, "never")
        ours, theirs = gpu.submit(model.note, 1), gpu.submit(model.note, 2)
        is_cancelling, is_interrupted = threading.Event(), threading.Event()
        Session.prepare_to_withdraw = lambda *_: is_cancelling.set() or is_interrupted.wait()
        signal.signal(signal.SIGUSR1, lambda *_: is_interrupted.set() or ours.cancel())
        signal.alarm(20)  # ends a deadlock
        (thread := threading.Thread(target=theirs.cancel)).start()
        is_cancelling.wait()
        with model._actor.session().stream.lock:
            signal.raise_signal(signal.SIGUSR1)
        thread.join()
        assert ours.cancelled() and theirs.cancelled()
        gpu.shutdown(cancel_futures=True)
    """)


@pytest.mark.parametrize("deed", ["ctrl_c", "cancel", "done"])
def test_a_call_that_moves_runs_once_or_is_cancelled_whatever_comes_between(gpu, deed):
    model = gpu.actor(Model, name="moving", restart=True)
    actor, future = model._actor, None

    def act():
        getattr(future, deed)()

    for line in every_line(ctrl_c if deed == "ctrl_c" else act):
        with actor.lock:  # so that this thread moves it, and not the sender
            old = actor.session()
            old.stream._send = lambda outlet, first, committed: first
            future = gpu.submit(model.note, "once")
            old.end(old.why_hung_up())
            new = actor.session()
            with line:
                future.prepare()
        assert future.cancelled() or future.result(PATIENCE) == 1
        assert model.take_notes() == ([] if future.cancelled() else ["once"])
        assert not any(each.future for each in list(new.stream.unanswered))
    gpu.unpublish("moving")


def test_a_call_that_had_begun_under_the_last_daemon_cannot_be_cancelled(plain_machine, tmp_path):
    gpu, gate = plain_machine.connect(), tmp_path / "gate"
    model = gpu.actor(Model, restart=True)
    old, future = model._actor.session(), gpu.submit(model.wait_for, gate)
    eventually(Path(f"{gate}.reached").exists)
    os.kill(plain_machine.status()["pid"], signal.SIGKILL)
    eventually(lambda: future._session is not old)
    assert not future.cancel()
    gate.touch()
    assert not wait([future], PATIENCE).not_done and future.result() == "opened"


def test_a_frozen_daemon_is_asked_for_only_one_of_a_lost_actors_results(plain_machine, monkeypatch):
    model, daemon = plain_machine.connect().actor(Model), plain_machine.status()["pid"]
    session, pid, asked = model._actor.session(), model.pid(), []
    calls, map_result = answered_and_uncollected(model, np.arange(100_000), 5), Session._map_result

    def map_too_late(*args):
        asked.append(freeze(daemon))
        return map_result(*args)

    monkeypatch.setattr(control, "ANSWER_TIMEOUT", 0.2)
    monkeypatch.setattr(Session, "_map_result", map_too_late)
    try:
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: session.has_ended)
    finally:
        os.kill(daemon, signal.SIGCONT)
    monkeypatch.undo()
    assert len(asked) == 1
    with pytest.raises(cudaward.ActorLost):
        calls[0].finish()
