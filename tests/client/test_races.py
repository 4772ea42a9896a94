"""What another thread, a handler or Ctrl-C can do between any two lines of a call."""

import linecache
import logging.handlers
import os
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cudaward
from cudaward._connection import output as outputs
from cudaward._connection import stream as streams
from cudaward_proto import ledger as words
from cudaward_proto.messages import LOG_RECORDS, MAX_SEGMENTS, Printed
from tests.machine import PATIENCE, eventually
from tests.sampling import some

A, B = np.ones((128, 4)), np.ones((4, 128))  # their product needs a segment


@pytest.fixture
def client(plain_machine):
    return plain_machine.connect()


class AtLine:
    """Acts once, before the package's nth line in this thread."""

    def __init__(self, number, act):
        self._left, self._act, self.was_reached = number, act, False

    def __enter__(self):
        sys.settrace(self._trace)

    def __exit__(self, kind, *_):
        sys.settrace(None)
        return kind is KeyboardInterrupt

    def _trace(self, frame, event, _):
        if not frame.f_globals["__name__"].startswith("cudaward"):
            return None
        # Python lets no handler in at `try`, nor as it leaves a `with`, which is that line again.
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
        if event == "line" and not text.lstrip().startswith(("with ", "try:")):
            self._left -= 1
            if self._left == -1:
                self.was_reached = True
                self._act()
        return self._trace


def every_line(act, most=400):
    for number in some(range(most), 2):
        yield (line := AtLine(number, act))
        if not line.was_reached and number > 20:
            return


def ctrl_c():
    raise KeyboardInterrupt


def pause():
    time.sleep(0.005)


@contextmanager
def sender_held_up(client):
    entered, leave = threading.Event(), threading.Event()
    held_up = client.submit(time.sleep, 0.1)
    held_up.add_done_callback(lambda _: entered.set() or leave.wait(PATIENCE))
    assert entered.wait(PATIENCE)
    try:
        yield
    finally:
        leave.set()


def are_settled(*futures):
    """Unlike `result` and `done`, this does none of the work itself."""
    return not wait(futures, PATIENCE / 6).not_done


@pytest.mark.parametrize("act", ["ctrl_c", "pause", "call"])
def test_futures_are_settled_whatever_comes_between_the_lines_of_a_wait(client, act):
    acts = {"ctrl_c": ctrl_c, "pause": pause, "call": lambda: client.call(abs, 1)}
    for wait_for in (lambda last: last.result(), lambda _: client.synchronize()):
        for line in every_line(acts[act]):
            futures = [client.submit(cudaward.matmul, [n], [2]) for n in range(2)]
            with line:
                wait_for(futures[1])
            assert are_settled(*futures) and [each.result() for each in futures] == [0, 2]


def test_a_future_is_settled_at_whichever_line_its_client_ends(plain_machine):
    def end():
        client.shutdown(wait=False, cancel_futures=True)
        pause()

    for line in every_line(end, most=250):
        client, futures = plain_machine.connect(), []
        client.submit(cudaward.matmul, [1], [2]).result()
        with suppress(RuntimeError, CancelledError), line:  # it was closed in time
            futures.append(client.submit(cudaward.matmul, [1], [2]))
            client.matmul([1], [2])
        assert are_settled(*futures)
        client.close()


def test_futures_are_settled_however_slowly_their_client_is_shut_down(plain_machine):
    plain_machine.connect()
    for line in every_line(pause):
        client = plain_machine.connect()
        client.asarray([1]).get()
        with plain_machine.frozen_worker():
            future = client.submit(cudaward.matmul, [1], [2])
            with line:
                client.shutdown(cancel_futures=True)
            assert are_settled(future)


def test_a_function_whose_future_was_cancelled_never_runs(client, tmp_path):
    client.call(abs, 1)
    cancelled = 0
    for n in range(300):
        future = client.submit(os.mkdir, path := tmp_path / f"made-{n}")
        was_cancelled = future.cancel()
        client.synchronize()
        assert are_settled(future) and not (was_cancelled and path.exists())
        cancelled += was_cancelled
    assert cancelled


def test_a_worker_runs_own_code_exactly_if_it_was_not_withdrawn_in_time():
    def begin():
        memory.words[words.STARTED] = 1
        worker.append(threads.submit(memory.is_withdrawn, 0))
        pause()

    with ThreadPoolExecutor(1) as threads:
        for line in every_line(begin):
            memory, worker = words.Ledger(memoryview(bytearray(words.FRONT_SIZE))), []
            with line:
                was_in_time = memory.withdraw(0)
            assert all(each.result() == was_in_time for each in worker)


def test_a_future_is_settled_however_slowly_it_is_cancelled(client):
    for line in every_line(pause):
        future = client.submit(cudaward.matmul, A, B)
        with line:
            was_cancelled = future.cancel()
        assert are_settled(future) and future.cancelled() == was_cancelled


def test_the_future_of_a_function_that_prints_needs_no_other_thread(client, capsys):
    with sender_held_up(client):
        for text in ("a", "b" * 600_000):  # more than the pipe and the socket hold
            client.submit(print, text).result()
            client.call(print, text)
            assert capsys.readouterr().out == f"{text}\n" * 2
    for _ in range(300):
        client.submit(print, "c").result()
    assert capsys.readouterr().out == "c\n" * 300


def test_a_client_with_no_descriptor_left_when_its_worker_dies_loses_nothing(plain_machine):
    done = plain_machine.script("""
        import concurrent.futures, resource
        gpu = cudaward.connect()
        x, worker = gpu.asarray([7]), gpu.call(os.getpid)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (4, limits[1]))
        os.kill(worker, signal.SIGKILL)
        future = gpu.submit(abs, -1)
        try:
            x.get()
        except cudaward.DaemonUnavailable as error:
            print(error)
        time.sleep(0.3)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert concurrent.futures.wait([future], 10).done
        print(x.get(), future.result())
    """)
    assert done.stdout == "cannot connect to the worker: Too many open files\n[7] 1\n"
    assert not done.stderr


def test_a_handler_may_read_more_arrays_than_a_client_has_segments(client):
    weights = client.asarray(A @ B)
    with client._connection.session().stream.lock:  # as the call that it interrupted may hold it
        assert all(weights.get()[0, 0] == 4 for _ in range(MAX_SEGMENTS + 1))


def test_a_log_is_sent_again_from_the_right_place_when_an_answer_has_outrun_its_commit(monkeypatch):
    frames, memory = [], words.Ledger(memoryview(bytearray(words.FRONT_SIZE)))
    outlet = SimpleNamespace(sent=0, frames=[], send=frames.append)
    monkeypatch.setattr(streams, "Outlet", lambda _: outlet)
    stream = streams.Stream(b"", memory)
    stream.log += [10, 11, 12, streams.Request((b"", (), (), b"", 0))]
    memory.write_answers(0, record := words.answers_record([(3, None, b"", 0, False)]))
    memory.words[words.ANSWERS_END] = len(record)
    stream.turn()
    stream.log += [14, 15]
    memory.post(words.Notice(1, "a new worker"))
    stream.turn()
    assert list(map(words.unpack, frames)) == [(b"", 4, (14, 15))]


def test_a_request_is_found_in_a_long_log_without_a_search(monkeypatch):
    class Unsearchable(streams.Request):
        __hash__ = object.__hash__

        def __eq__(self, other):
            raise AssertionError

    memory = words.Ledger(memoryview(bytearray(words.FRONT_SIZE)))
    monkeypatch.setattr(streams, "Outlet", lambda _: SimpleNamespace(sent=0, frames=[], send=id))
    memory.post(words.Notice(1, "a worker"))
    stream, done = streams.Stream(b"", memory), []
    for first in range(0, 20_000, 4000):
        stream.log += (requests := [Unsearchable(()) for _ in range(4000)])
        assert stream.position_of(requests[0]) is None
        memory.words[words.COMMITTED] = first
        stream.turn()
        assert list(map(stream.position_of, requests)) == list(range(first, first + 4000))
        assert not any(map(stream.position_of, done))
        done += requests


def test_a_handler_that_interrupts_logging_does_not_wait_for_a_thread_that_logs(monkeypatch):
    monkeypatch.setattr(outputs, "_PATIENCE", 0.05)
    output, handler = outputs.Output(), logging.handlers.BufferingHandler(10)
    monkeypatch.setattr(logging.getLogger("worker"), "handlers", [handler])
    record = b'{"name": "worker", "msg": "%d", "levelno": 30}\n'
    output.unshown += (Printed(LOG_RECORDS, record % n) for n in range(2))
    with ThreadPoolExecutor(2) as threads, handler.lock:
        threads.submit(output.show)
        eventually(lambda: len(output.unshown) == 1)
        threads.submit(output.show).result(PATIENCE / 6)
    assert [each.msg for each in handler.buffer] == ["0", "1"]


@pytest.mark.parametrize("act", ["ctrl_c", "call"])
def test_a_large_result_is_kept_whatever_interrupts_its_collection(client, act):
    with sender_held_up(client):  # so that this thread is the one to collect
        for line in every_line({"ctrl_c": ctrl_c, "call": lambda: client.call(abs, 1)}[act]):
            future = client.submit(np.ones, 10_000)
            pause()
            with line:
                future.result()
            assert future.result().sum() == 10_000


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_at_any_line_takes_no_segment_from_a_step(client):
    def fork():
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        client._connection.session().pool.trim()  # as the sender may at any time

    for line in every_line(fork, most=200):
        client.matmul(A, B)
        with line:
            assert (client.matmul(2 * A, B) == 8).all()


@pytest.mark.parametrize("call", ["a product", "a draw", "a print"])
def test_a_handler_gets_the_results_that_the_sender_is_preparing(plain_machine, call):
    plain_machine.script(
        f"""
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        from tests.client.test_races import A, B, every_line, pause
        gpu, ours, theirs = cudaward.connect(), *np.random.default_rng(0).spawn(2)
        call = {{
            "a product": lambda _: (cudaward.matmul, A, B),
            "a draw": lambda rng: (np.random.Generator.random, rng),
            "a print": lambda _: (print, ""),
        }}[sys.argv[1]]
        def handler():
            future = gpu.submit(*call(theirs))
            future.add_done_callback(id)  # which wakes the sender
            pause()
            future.result()
        for line in every_line(handler, most=900):
            with line:
                gpu.call(*call(ours))
        """,
        call,
    )
