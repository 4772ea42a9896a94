"""Fused steps give the same bits as single ones, in fewer launches, and compile only once."""

import random
import time
from math import prod
from unittest import mock

import numpy as np
import pytest

from bench.programs import PROGRAMS
from cudaward import xp
from cudaward_kernels.cpu import chains as cpu_chains
from cudaward_kernels.cpu.device import CpuDevice
from cudaward_proto import activity
from tests.kernels.workbench import in_child
from tests.machine import eventually
from tests.simulator import WITHOUT_MACHINE_CODE, Simulator
from tests.xp import replaying
from tests.xp.test_programs import inputs_of

UNARY = ("np.exp({})", "np.tanh({})", "np.sqrt({})", "abs({})", "-{}", "{} ** 2", "np.sin({})")
BINARY = (
    *("{} + {}", "{} - {}", "{} * {}", "{} / {}", "{0} * {1} + {0}", "np.maximum({}, {})"),
    *("np.where({0} > 0, {0}, {1})", "abs({}) ** {}", "({} < {}) * 1.5"),
)
REDUCTIONS = ("sum", "sum", "mean", "max", "var", "argmax", "any", "prod")


def random_lines(seed, shape, dtypes, length):
    """Every array broadcasts to the shape."""
    rng, names = random.Random(seed), ["a", "b", "c", "row", "column"]
    lines = [f"{x} = rng.standard_normal({shape}).astype('{rng.choice(dtypes)}')" for x in "abc"]
    lines += ["row, column = a[0] + 1, b[..., :1] * 2"]

    def operand():
        name = rng.choice(names)
        return rng.choice((*[name] * 6, f"{name}[::-1]", f"{name}.T.copy().T", f"{name}[:1]"))

    def expression(depth):
        if not depth:
            return operand()
        if rng.random() < 0.3:
            return rng.choice(UNARY).format(f"({expression(depth - 1)} * 1.0)")
        other = rng.choice((operand(), str(rng.random()), f"({expression(depth - 1)})"))
        return rng.choice(BINARY).format(f"({expression(depth - 1)} * 1.0)", other)

    for number in range(length):
        value, target = expression(rng.randint(1, 2)), rng.choice("abc")
        axis = rng.choice((None, 0, -1, -1))
        reduced = f"({value}).{rng.choice(REDUCTIONS)}({axis}, keepdims=True)"
        line = rng.choice(
            (
                *[f"v{number} = {value}", f"v{number} = {reduced}"] * 2,
                f"v{number} = ({value}).astype('{rng.choice(dtypes)}')",
                f"{target} *= {value}",
                f"{target}[...] = {value}",
                f"{target}[1:] -= ({value} + {target})[:-1]",
            )
        )
        lines.append(line)
        names += [f"v{number}"] * line.startswith("v")
    return lines, names


def entries_of(machine, seed, *options):
    """It ends by reading a checksum of each array's bits."""
    lines, names = random_lines(seed, *options)
    with replaying.recording() as entries, machine.connect():
        scope = {"np": xp, "rng": xp.random.default_rng(seed)}
        for line in lines:
            exec(line, scope)
        scope["a"][:0].get()
        for x in map(scope.get, names):
            x.view(f"u{x.itemsize}").cumsum().sum().get()
    return entries


def compare_each(device, logs):
    replaying.prepare(device := getattr(device, "device", device))
    for seed, entries in enumerate(logs):
        singly = replaying.replay(device, entries, seed, fuses=False, kills=False)
        fused = replaying.replay(device, entries, seed, kills=False)
        killed = replaying.replay(device, entries, seed)
        assert singly.answers == fused.answers == killed.answers, seed
        assert all(type(each) is bytes for each in singly.answers)
        assert killed.kills and fused.starts < 0.8 * singly.starts


@pytest.mark.parametrize("shape", [(5, 12), (3, 7, 11), (3, 50, 601), (70_001, 2)], ids=str)
def test_the_same_bits_on_the_cpu(plain_machine, monkeypatch, shape):
    if is_small := prod(shape) < 1000:
        monkeypatch.setattr(cpu_chains, "BLOCK", 24)
    dtypes = ["float32", "float64", "float16"][: 3 if is_small else 2]
    logs = [
        entries_of(plain_machine, seed, shape, dtypes, 10) for seed in range(8 if is_small else 2)
    ]
    with np.errstate():  # the device turns its warnings off
        compare_each(CpuDevice(), logs)


@pytest.mark.simulator
def test_the_same_bits_on_the_simulator(plain_machine, tmp_path, kernel_cache, request):
    shapes = [(6, 2052), (3, 5, 7), (2100, 8)]
    seeds = range(30 if request.config.getoption("thorough") else 1)
    logs = [
        entries_of(plain_machine, n, shapes[n % 3], ["float32", "float64"][: 1 + bool(n)], 6)
        for n in seeds
    ]
    in_child(Simulator(tmp_path, capability=WITHOUT_MACHINE_CODE), kernel_cache, compare_each, logs)


def bytes_moved(device, entries):
    replaying.prepare(device := device.device)
    runs = [
        replaying.replay(device, entries, 0, fuses=x, kills=False, cuts=False)
        for x in (False, True)
    ]
    return [run.bytes_moved for run in runs]


@pytest.mark.simulator
@pytest.mark.new_cuda
def test_launches_and_bytes_are_few(new_machine, tmp_path):
    machine = new_machine("simulator", is_cold=True)
    gpu, simulator, totals = machine.connect(), machine.simulator, np.zeros(2)
    for name, most in ("option_prices", 2), ("heat", 2 * 20 + 1), ("activations", 8):
        program, arrays = PROGRAMS[name][0], list(map(gpu.asarray, inputs_of(name, is_small=True)))

        def launches(program=program, arrays=arrays):
            gpu.synchronize()
            before = simulator.calls().count("cuLaunchKernel")
            program(xp, *arrays).get()
            return simulator.calls().count("cuLaunchKernel") - before

        assert launches() > most  # nothing waits for the compiler
        eventually(lambda most=most, launches=launches: launches() <= most, f"the fusion of {name}")
        with replaying.recording() as entries, machine.connect():
            program(xp, *map(xp.asarray, inputs_of(name, is_small=True))).get()
        totals += in_child(
            Simulator(tmp_path / name), machine.paths.cache / "kernels", bytes_moved, entries
        )
    assert totals[1] <= totals[0] / 3


@pytest.mark.simulator
def test_a_steady_loop_compiles_nothing_wherever_its_frames_are_cut(new_machine):
    machine, rng = new_machine("simulator"), random.Random(0)
    gpu = machine.connect()

    def run():
        """Gives its launches, and how many modules the worker then has."""
        before = machine.simulator.calls().count("cuLaunchKernel")
        x = xp.ones(4 * rng.randint(2, 4), "float32", device=gpu)
        for _ in range(120):
            x = x * rng.random()
            if rng.random() < 0.1:
                gpu._connection.session().stream.turn()
            x = x + 1
            x = -x
        x.get()
        launches = machine.simulator.calls().count("cuLaunchKernel") - before
        return launches, machine.simulator.usage(worker).modules

    worker = machine.worker()
    eventually(lambda: max(run()[0] for _ in range(6)) < 12, "fusion at every size")
    modules = run()[1]
    assert [run()[1] for _ in range(10)] == [modules] * 10 and modules < 16


def test_an_error_names_its_own_step_among_fused_ones(gpu):
    x = gpu.asarray([2, 3], "int32")
    for _ in range(3):
        good, bad = (x + 1) * 2, ((x + 1) ** (x - 3) + 1) * 2
        with pytest.raises(ValueError, match=r"^pow int32, int32 \(2,\) failed"):
            bad.get()
        assert good.tolist() == [6, 8]


def test_temporaries_take_no_memory(plain_machine):
    gpu = plain_machine.connect()
    x = xp.ones(4 << 20, device=gpu)
    gpu.synchronize()
    total = ((x + 1) * (x + 2) + (x + 3) * (x + 4)).sum()
    assert total == 26 * x.size
    assert plain_machine.status()["devices"][0]["used"] < 2 * x.nbytes


def test_a_timeout_bounds_one_step_and_not_a_chain(plain_machine):
    gpu = plain_machine.connect(timeout=0.5)
    x, started = xp.ones(1 << 20, device=gpu), time.monotonic()
    while time.monotonic() < started + 1.5:
        for _ in range(100):
            x = xp.sin(x)
        x[:1].get()
    assert plain_machine.restarts() == 0


def recorded(machine, source):
    with replaying.recording() as entries, machine.connect():
        exec(source, {"xp": xp})
    return entries


def test_a_death_while_a_chain_is_loaded_has_someone_to_blame(plain_machine, rig):
    entries = recorded(plain_machine, "x = xp.arange(1 << 20); x[:0].get(); (x + 1).max().get()")
    first = 1 + next(n for n, each in enumerate(entries) if type(each) is tuple and each[4] == 0)
    rig.run(entries[:first])
    rig.device.prepare_chain = mock.Mock(side_effect=replaying.Killed)
    with pytest.raises(replaying.Killed):
        rig.run(entries)
    assert rig.page.words[activity.CLIENT] == 1 and rig.page.words[activity.FIRST] >= first


def most_steps_in_a_slice(rig, entries):
    most = 0
    while (start := rig.committed) < len(entries):
        rig.serve(entries)
        most = max(most, sum(type(each) is tuple for each in entries[start : rig.committed]))
    return most


def test_a_slice_pays_for_arithmetic_that_touches_little_memory(plain_machine, rig):
    loop = "for i in range(9): x[i] = xp.sin(a[:, None] - a).sum()"
    entries = recorded(plain_machine, f"a, x = xp.arange(1400.0), xp.empty(9); a[:0].get()\n{loop}")
    rig.start_worker(timeout=60)  # or else a lone client's slices are longer
    assert 4 <= most_steps_in_a_slice(rig, entries) < 12


@pytest.mark.parametrize(("dtype", "ns"), [("complex64", 95), ("float16", 17), ("float64", 20)])
def test_a_window_of_slow_functions_is_well_within_the_timeout(plain_machine, rig, dtype, ns):
    """An element takes about `ns` nanoseconds."""
    source = f"x = xp.ones(50_000, '{dtype}')\nfor _ in range(60): x = xp.sin(x)\nx[:1].get()"
    rig.start_worker(timeout=0.08)
    most = most_steps_in_a_slice(rig, recorded(plain_machine, source))
    assert most > 1 and most * 50_000 * ns < 0.08e9 / 2


def test_a_held_window_that_must_wait_for_memory_lets_the_worker_sleep(plain_machine, rig):
    entries = recorded(plain_machine, "x = xp.zeros(60 << 20, 'u1'); x[:0].get()")
    rig.scheduler.streams[1].blocks.heap.take(32 << 20)
    rig.host.tell = mock.Mock()
    rig.serve(entries[:1])
    rig.serve(entries)
    rig.host.tell.assert_called_once()
    rig.host.now += 10**8
    assert rig.serve(entries) > rig.host.now


def test_a_step_with_an_input_too_many_fails_in_a_window_too(plain_machine, rig):
    source = "x = xp.arange(1 << 20); y = -x; z = x + 1; x[1:2].get(); y[:1].get()"
    entries = recorded(plain_machine, source)
    operation, results, inputs, *rest = entries[1]
    entries[1] = operation, results, inputs * 2, *rest
    rig.run(entries)
    assert rig.answers()[:2] == [np.int64(1).tobytes(), "ProtocolError"]


def test_a_warning_on_another_array_does_not_stop_fusion(plain_machine, rig):
    failed = "w = xp.ones(2); w[xp.asarray([5])] = 0; x = xp.arange(1 << 20)"
    read = "\ntry: w.get()\nexcept IndexError: pass"
    rig.run(recorded(plain_machine, f"{failed}; (-(x + 1) * 2).max().get(){read}"))
    assert rig.answers()[:2] == [np.int64(-2).tobytes(), "IndexError"]
    assert rig.device.bytes_moved < 9 << 20
