"""What must stay flat: memory, descriptors and processes."""

import psutil
from numpy import array_split, median

from tests.chaos.board import VETERANS

_MIB = 1 << 20
_STEADY_SAMPLES = 100  # a run with fewer is noisy, and is still warming up
# How far the median of the last quarter of a run may lie above that of its second quarter. Under
# load these swing with the clients and workers that happen to be there.
_SLACK = {
    "broker memory, MiB": 8,
    "broker descriptors": 40,
    "broker threads": 6,
    "shared worker memory, MiB": 64,
    "shared worker descriptors": 12,
    "lasting clients' memory, MiB": 32,
    "lasting clients' descriptors": 12,
    "processes": 6,
    "device memory, MiB": 96,
}


class Gauges:
    def __init__(self, machine):
        self._machine = machine
        self._broker = psutil.Process(machine.status()["pid"])
        self._samples = {name: [] for name in _SLACK}

    def at_rest(self):
        """With no client, none of these is higher after a run than before it."""
        status = self._machine.status()
        return {
            "clients": len(status["clients"]),
            "broker descriptors": self._broker.num_fds(),
            "processes": len(self._broker.children(recursive=True)),
            "workers": len(status["workers"]),
            "device memory": sum(device["used"] for device in status["devices"]),
            "scratch files": len(list(self._machine.paths.scratch.iterdir())),
        }

    def sample(self, crowd):
        status = self._machine.status()
        shared = [each["pid"] for each in status["workers"] if each["role"] == "shared"]
        for whose, pids in (
            ("broker", [self._broker.pid]),
            ("lasting clients'", map(crowd.pid, VETERANS)),
            ("shared worker", shared[:1]),
        ):
            try:
                processes = list(map(psutil.Process, pids))
                memory = sum(process.memory_info().rss for process in processes)
                descriptors = sum(process.num_fds() for process in processes)
            except psutil.Error:
                continue
            if processes:
                self._samples[f"{whose} memory, MiB"].append(memory / _MIB)
                self._samples[f"{whose} descriptors"].append(descriptors)
        self._samples["broker threads"].append(self._broker.num_threads())
        self._samples["processes"].append(len(self._broker.children(recursive=True)))
        self._samples["device memory, MiB"].append(status["devices"][0]["used"] / _MIB)

    def trends(self):
        """Early and late, by name."""
        quarters = {name: array_split(values, 4) for name, values in self._samples.items()}
        return {name: (median(each[1]), median(each[3])) for name, each in quarters.items()}

    def require_flat(self):
        for name, (early, late) in self.trends().items():
            if name == "shared worker memory, MiB" and self._machine.device == "gpu":
                continue  # it is seconds old, and real libraries load hundreds of MiB as needed
            slack = _SLACK[name] * (3 if len(self._samples[name]) < _STEADY_SAMPLES else 1)
            assert late <= early + slack, f"{name} grew from {early:.0f} to {late:.0f}"
