"""One suite for three devices: `pytest --device cpu|simulator|gpu`, by default the first two.

`--device simulator-9.1` is the simulator with CUDA 9.1 as its default toolkit.
"""

import gc
import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

from tests import sampling, simulator
from tests.machine import Machine
from tests.old_cuda import beyond_9_1

OLD_SIMULATOR = "simulator-9.1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--device", action="append", choices=["cpu", "simulator", OLD_SIMULATOR, "gpu"]
    )
    parser.addoption("--thorough", action="store_true", help="every seed, line and dtype")


def pytest_configure(config):
    sampling.is_thorough = config.getoption("thorough")
    config.addinivalue_line("markers", "one_dtype: the simulator gets only float32, by default")
    config.addinivalue_line("markers", "simulator: needs the simulated driver or NVIDIA's wheels")
    config.addinivalue_line("markers", "devices(*names): runs on these devices only")
    config.addinivalue_line("markers", "new_cuda: needs what CUDA 9.1 lacks")
    if OLD_SIMULATOR in (config.getoption("device") or []):
        simulator.Simulator.default_toolkit = "9.1"
    for name in [name for name in os.environ if name.startswith("CUDAWARD_")]:
        if name not in ("CUDAWARD_CUDA_HOME", "CUDAWARD_TEST_WHEELS"):  # where libraries are
            del os.environ[name]


def chosen_devices(config):
    names = config.getoption("device") or ["cpu", "simulator"]
    return list(dict.fromkeys(name.partition("-")[0] for name in names))


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        names = chosen_devices(metafunc.config)
        marks = {"simulator": [pytest.mark.simulator]}
        devices = [pytest.param(name, marks=marks.get(name, [])) for name in names]
        metafunc.parametrize("device", devices, indirect=True, scope="session")


def pytest_collection_modifyitems(config, items):
    is_old = OLD_SIMULATOR in (config.getoption("device") or [])
    for item in items:
        if beyond_9_1.lists(item.nodeid):
            item.add_marker("new_cuda")

    def is_left_to_the_sweep(item):
        """Each dtype costs the simulator its own compilations."""
        given = getattr(item, "callspec", None) and item.callspec.params
        is_other = (
            item.get_closest_marker("one_dtype") and given.get("dtype", "float32") != "float32"
        )
        return is_other and given["device"] == "simulator" and not sampling.is_thorough

    def is_chosen(item):
        if is_old and item.get_closest_marker("new_cuda"):
            return False
        if is_left_to_the_sweep(item):
            return False
        if only := item.get_closest_marker("devices"):
            return item.callspec.params["device"] in only.args
        return "simulator" in chosen_devices(config) or not item.get_closest_marker("simulator")

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)


def pytest_collection_finish():
    gc.freeze()  # many tests collect, and need not scan every module and test


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("simulator") and (reason := simulator.unavailable()):
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the simulator's tests, but {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="session")
def device(request):
    return request.param


@pytest.fixture
def new_machine(tmp_path):
    """Makes machines. The test's own environment is the latest one's, for reconnections."""
    machines, environments, numbers = [], [], itertools.count()

    def make(device, **simulated):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        machines.append(Machine(folder, device, **simulated))
        environments.append(machines[-1].environment())
        environments[-1].start()
        return machines[-1]

    yield make
    for environment in reversed(environments):
        environment.stop()
    for machine in machines:
        machine.shut_down()


@pytest.fixture
def machine(new_machine, device):
    return new_machine(device)


@pytest.fixture
def plain_machine(new_machine):
    """For what does not depend on the device."""
    return new_machine("cpu")


@pytest.fixture(scope="session")
def gpu(tmp_path_factory, device):
    """A client that many tests share, for those that do its daemon no harm."""
    folder = tmp_path_factory.mktemp("shared")
    machine = Machine(folder, device, capability=simulator.WITHOUT_MACHINE_CODE)
    yield machine.connect()
    restarts = machine.restarts()
    machine.shut_down()
    assert restarts == 0, machine.log()


@pytest.fixture
def no_notice_printed_yet(monkeypatch):
    """A process says only once why it computes on the CPU."""
    monkeypatch.setattr("cudaward._connection.connection._notices", set())


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """One for the whole run: each of xdist's workers has a folder within the run's."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "kernels"
    folder.mkdir(exist_ok=True)
    Machine.shared_kernels = folder
    return folder
