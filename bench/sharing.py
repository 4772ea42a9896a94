"""Many processes on one device."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection

import numpy as np
import psutil

import cudaward
from bench.calls import SMALL
from bench.measure import Target, duration, require
from cudaward_cli.health import examine


def serve_orders(orders: Connection) -> None:
    """Each order is a size, a number of jobs to keep in flight, and when to begin and end."""
    with cudaward.connect("cpu") as client:
        require(client.matmul([2], [3]) == 6)
        orders.send(0)
        for size, depth, start, end in iter(orders.recv, None):
            a, count = np.ones((size, size), "float32"), 0
            time.sleep(max(0, start - time.time()))
            futures = [client.submit(cudaward.matmul, a, a) for _ in range(depth - 1)]
            while time.time() < end:
                if depth > 1:
                    futures.append(client.submit(cudaward.matmul, a, a))
                product = futures.pop(0).result() if futures else client.matmul(a, a)
                require(product[-1, -1] == size)
                count += 1
            client.synchronize()
            orders.send(count)


def start_clients(count: int, stack: ExitStack) -> list[Connection]:
    context, links = multiprocessing.get_context("fork"), []
    for _ in range(count):
        ours, theirs = context.Pipe()
        process = context.Process(target=serve_orders, args=(theirs,))
        process.start()
        stack.callback(process.join)
        stack.callback(ours.send, None)
        links.append(ours)
    for link in links:
        link.recv()
    return links


def order(links: list[Connection], appetites: list[tuple[int, int]], seconds: float) -> None:
    start = time.time() + 0.2
    for link, appetite in zip(links, appetites, strict=False):
        link.send((*appetite, start, start + seconds))


def jobs_a_second(links: list[Connection], size: int, seconds: float = 0.6) -> float:
    order(links, [(size, 1)] * len(links), seconds)
    return sum(link.recv() for link in links) / seconds


def crowds() -> Iterator[Target]:
    with ExitStack() as stack:
        links = start_clients(256, stack)
        order(links, [(4, 1)] * 256, 1.0)
        served = sum(link.recv() > 0 for link in links)
        yield Target("256 clients at once", f"{served} served", "", "all", served == 256)
        for size in (4, 256):
            rounds = [[jobs_a_second(links[:n], size) for n in (1, 8, 64)] for _ in range(7)]
            one, *many = map(statistics.median, zip(*rounds, strict=True))
            for count, total in zip((8, 64), many, strict=True):
                work = f"{count} clients, {size}x{size}"
                yield Target.of_rates(work, total, "one client", one, at_least=0.8)
        yield from fairness(links[:3])
        yield idleness()


def fairness(links: list[Connection]) -> Iterator[Target]:
    def busy() -> dict[int, float]:
        return {each["id"]: each["busy"] for each in examine()["clients"]}

    order(links, [(1024, 8), (512, 8), (256, 32)], 5.0)
    time.sleep(1)
    before = busy()
    time.sleep(4)
    shares = sorted(seconds - before[client] for client, seconds in busy().items())[-3:]
    for link in links:
        link.recv()
    spread = shares[-1] / shares[0]
    work = "shares of 3 greedy clients: 1024², 512², 256²"
    yield Target(work, f"{spread - 1:.1%} apart", "", "10%", spread <= 1.1)

    with cudaward.connect("cpu") as light, cudaward.connect("cpu") as heavy:
        x = heavy.asarray(np.ones((1024, 1024), "float32"))
        alone = [_timed(lambda: float((x @ x)[0, 0])) for _ in range(5)]
        for _ in range(3000):
            x @ x
        waits = [_timed(lambda: light.matmul(SMALL, SMALL)) for _ in range(40)]
        heavy.shutdown(cancel_futures=True)
    job = statistics.median(alone)
    work = "longest wait behind 3,000 heavy jobs"
    yield Target.of_times(work, max(waits), "one of them", job, at_most=2.5)


def idleness() -> Target:
    time.sleep(12)  # segments and slabs go back, and the last deadline passes
    broker = psutil.Process(examine()["pid"])
    family = [broker, *broker.children()]

    def spent() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in family)

    before = spent()
    time.sleep(5)
    used = spent() - before
    return Target("CPU in 5 idle seconds, 256 clients", duration(used), "", "none", used == 0)


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
