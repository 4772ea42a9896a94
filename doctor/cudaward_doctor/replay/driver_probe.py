"""A script: `driver_probe.py DRIVER [RUNTIME]` prints what they say to a program's first calls.

A program seldom prints the status that it got, so we ask the same files in the same environment.
Unlike the survey's probe it makes no context, which could fail where the program's calls did not.
"""

import ctypes
import json
import sys


def first_calls(driver_path: str, runtime_path: str | None = None) -> dict[str, int]:
    driver = ctypes.CDLL(driver_path)
    said = {"cuInit": driver.cuInit(0)}
    number = ctypes.c_int()
    for function in ("cuDriverGetVersion", "cuDeviceGetCount"):
        if hasattr(driver, function) and driver[function](ctypes.byref(number)) == 0:
            said[function] = number.value
    runtime = ctypes.CDLL(runtime_path) if runtime_path else None
    if runtime and hasattr(runtime, "cudaGetDeviceCount"):
        said["cudaGetDeviceCount"] = runtime.cudaGetDeviceCount(ctypes.byref(number))
    return said


if __name__ == "__main__":
    print("\n" + json.dumps(first_calls(*sys.argv[1:])))
