"""An actor on another machine, through a real sshd."""

import os
import pickle
import signal

import numpy as np
import pytest

import cudaward
from cudaward._connection.session import Session
from tests.actors.test_moves import answered_and_uncollected
from tests.machine import eventually


def test_all_that_a_handle_does(pair, capsys):
    class Far:
        def __init__(self, weights):
            self.weights = weights

        def facts(self):
            print("said there")
            return os.environ["ONLY_THERE"], os.getpid()

        @cudaward.batched
        def add(self, arrays):
            return [array + self.weights for array in arrays]

        def count(self):
            yield from range(3)

    gpu, weights = pair.connect(), np.arange(300_000.0)
    model = gpu.actor(Far, weights, name="far", restart=True)
    only_there, pid = model.facts()
    assert only_there == "yes" and capsys.readouterr().out == "said there\n"
    assert gpu.lookup("far") == model and list(model.count()) == [0, 1, 2]
    assert gpu.call(lambda handle: handle.add(1)[-1], model) == 300_000
    copy = pickle.loads(pickle.dumps(model))
    os.kill(pid, signal.SIGKILL)
    assert np.array_equal(copy.add(gpu.asarray(weights)), 2 * weights)
    del model

    os.kill(pair.far.status()["pid"], signal.SIGKILL)
    assert np.array_equal(copy.add(weights), 2 * weights)
    assert pair.far.cli("status").returncode == 0
    pair.connect().unpublish("far")
    with pytest.raises(cudaward.ActorLost, match="was unpublished"):
        copy.facts()


def test_a_result_that_is_collected_as_its_actor_is_lost_costs_no_other(pair, monkeypatch):
    class Far:
        def pid(self):
            return os.getpid()

        def echo(self, value):
            return value

    model, values, results = pair.connect().actor(Far), np.arange(100_000), []
    session, pid, map_result = model._actor.session(), model.pid(), Session._map_result
    first, second = answered_and_uncollected(model, values, 2)

    def map_after_another_thread(*args):
        monkeypatch.setattr(Session, "_map_result", map_result)
        results.append(first.finish())
        return map_result(*args)

    monkeypatch.setattr(Session, "_map_result", map_after_another_thread)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: session.has_ended)
    assert np.array_equal([*results, second.finish()], [values, values])
    assert not session.uncollected
