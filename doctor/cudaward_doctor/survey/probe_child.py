"""Runs in the watched child: loads each library it is given, and makes a first real call in it.

It writes a line of JSON before each step and after each library, so that the watcher knows how
far it came. Only this module of the doctor imports `cudaward_kernels`.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from functools import partial
from typing import Any

from cudaward_doctor.watch import child
from cudaward_kernels.cuda import cudnn_table, table
from cudaward_kernels.cuda.compiler import compile_program
from cudaward_kernels.cuda.library import CudaError, Library, LibraryError, fetch
from cudaward_kernels.cuda.table import DevicePointer, Handle
from cudaward_proto.errors import CompileError

_KERNEL = 'extern "C" __global__ void repeat(int *x) { x[threadIdx.x + 4] = x[threadIdx.x]; }'
_ANY_GPU = (8, 0)  # a target that NVRTC 11 to 13 all know
_INPUT = (1.0, 2.0, 3.0, 4.0)


class WrongAnswer(Exception):
    pass


class Probe:
    """Each library has a method of its name, which fills in `facts`."""

    def __init__(self, send: Callable[..., None], make_calls: bool) -> None:
        self._send = send
        self._make_calls = make_calls
        self._gpu: Library | None = None  # the driver, once it has a current context
        self._has_gpu = False
        self._capability = _ANY_GPU
        self.facts: dict[str, Any] = {}

    def try_library(self, name: str, *files: str) -> bool:
        """False after an error, which may have spoiled this process for the other libraries."""
        *needs, path = files
        self.facts = facts = dict[str, Any]()
        try:
            library = Library(name, path, self._announce, needs)
            if self._make_calls:
                with self._if_exported():
                    getattr(self, name)(library)
        except LibraryError as error:
            facts["refusal"] = (error.path, error.message)
        except CudaError as error:
            facts["status"] = (error.path, error.status_name, str(error))
        except CompileError as error:
            facts["status"] = (path, str(error), " ".join(str(error).splitlines()[:3]))
        except WrongAnswer as error:
            facts["wrong"] = str(error)
        else:
            child.mark_healthy()
            self._send(done=facts)
            return True
        self._send(done=facts)
        return False

    def cuda(self, driver: Library) -> None:
        # The version can be had even from a driver that will not start.
        with suppress(CudaError, LibraryError):
            self.facts["version"] = _release(fetch(c_int, driver.step("cuDriverGetVersion")))
        driver.step("cuInit")(0)
        count = fetch(c_int, driver.step("cuDeviceGetCount"))
        self.facts["gpus"] = gpus = [{"name": "a GPU"} for _ in range(count)]
        self._has_gpu = count > 0
        if handles := [self._describe(driver, *each) for each in enumerate(gpus)]:
            context = fetch(Handle, driver.step("cuDevicePrimaryCtxRetain"), handles[0])
            driver.step("cuCtxSetCurrent")(context)
            self._on_gpu(driver, "copied to the GPU and back", lambda _: None, _INPUT)
            self._gpu, self._capability = driver, self.facts["gpus"][0]["capability"]

    def cudart(self, cudart: Library) -> None:
        with self._if_exported(), self._expected_to_fail_with_no_gpu():
            self.facts["version"] = _release(fetch(c_int, cudart.step("cudaRuntimeGetVersion")))
        with self._expected_to_fail_with_no_gpu():
            count = fetch(c_int, cudart.step("cudaGetDeviceCount"))
            self.facts["did"] = f"counted {count} GPU{'s' * (count != 1)}"

    def cublas(self, cublas: Library) -> None:
        def square(address: int) -> None:
            a, c = (address, 2), (address + 16, 2)
            shape = (table.CUBLAS_OP_N, table.CUBLAS_OP_N, 2, 2, 2)
            one, zero = byref(c_float(1)), byref(c_float(0))
            # Every version has this call, with these arguments.
            cublas.step("cublasSgemm_v2")(handle, *shape, one, *a, *a, zero, *c)

        with self._expected_to_fail_with_no_gpu():
            handle = fetch(Handle, cublas.step("cublasCreate_v2"))
            self.facts["did"] = "made a handle"
        if self._gpu:
            self._on_gpu(self._gpu, "multiplied two matrices", square, (*_INPUT, 7, 10, 15, 22))

    def cudnn(self, cudnn: Library) -> None:
        self._ask_version(cudnn, "cudnnGetProperty")
        # cuDNN loads its parts at first use, and some versions abort if one is not there.
        tensor = fetch(Handle, cudnn.step("cudnnCreateTensorDescriptor"))
        fetch(Handle, cudnn.step("cudnnCreateConvolutionDescriptor"))
        self.facts["did"] = "made descriptors"
        if driver := self._gpu:
            handle = fetch(Handle, cudnn.step("cudnnCreate"))
            layout = (cudnn_table.CUDNN_TENSOR_NCHW, cudnn_table.CUDNN_DATA_FLOAT, 1, 1, 2, 2)
            cudnn.step("cudnnSetTensor4dDescriptor")(tensor, *layout)
            fill = partial(cudnn.step("cudnnSetTensor"), handle, tensor)
            self._on_gpu(driver, "filled a tensor", lambda x: fill(x, byref(c_float(5))), (5,) * 4)

    def cufft(self, cufft: Library) -> None:
        def transform(address: int) -> None:
            plan = fetch(c_int, cufft.step("cufftPlan1d"), 2, table.CUFFT_C2C, 1)
            cufft.step("cufftExecC2C")(plan, address, address, table.CUFFT_FORWARD)

        self._ask_version(cufft, "cufftGetProperty")
        if self._gpu:
            self._on_gpu(self._gpu, "transformed two points", transform, (4, 6, -2, -2))

    def cusolver(self, cusolver: Library) -> None:
        self._ask_version(cusolver, "cusolverGetProperty")
        if (driver := self._gpu) is None:
            return
        handle, length = fetch(Handle, cusolver.step("cusolverDnCreate")), c_int()
        cusolver.step("cusolverDnSgetrf_bufferSize")(handle, 2, 2, None, 2, byref(length))
        workspace = fetch(DevicePointer, driver.step("cuMemAlloc_v2"), 4 * length.value + 4)

        def factor(address: int) -> None:
            pivots, info = address + 16, address + 24
            cusolver.step("cusolverDnSgetrf")(handle, 2, 2, address, 2, workspace, pivots, info)

        self._on_gpu(driver, "factored a matrix", factor, (2, 0.5, 4, 1))

    def nvrtc(self, nvrtc: Library) -> None:
        major, minor = c_int(), c_int()
        nvrtc.step("nvrtcVersion")(byref(major), byref(minor))
        self.facts["version"] = f"{major.value}.{minor.value}"
        image = compile_program(nvrtc, "probe.cu", _KERNEL, (), self._capability).image
        self.facts["did"] = "compiled a kernel"
        if (driver := self._gpu) is None:
            return
        module = fetch(Handle, driver.step("cuModuleLoadData"), image)
        kernel = fetch(Handle, driver.step("cuModuleGetFunction"), module, b"repeat")

        def launch(address: int) -> None:
            argument = DevicePointer(address)
            arguments = (c_void_p * 1)(ctypes.addressof(argument))
            driver.step("cuLaunchKernel")(kernel, 1, 1, 1, 4, 1, 1, 0, None, arguments, None)

        self._on_gpu(driver, "compiled a kernel and ran it", launch, _INPUT * 2)

    def _ask_version(self, library: Library, get_property: str) -> None:
        with self._if_exported():
            self.facts["version"] = ".".join(map(str, library.version(get_property)))
            self.facts["did"] = "gave its version"

    def _describe(self, driver: Library, ordinal: int, gpu: dict[str, Any]) -> int:
        handle = fetch(c_int, driver.step("cuDeviceGet"), ordinal)
        name = ctypes.create_string_buffer(256)
        driver.step("cuDeviceGetName")(name, len(name), handle)
        gpu["name"] = name.value.decode(errors="replace")
        attribute = driver.step("cuDeviceGetAttribute")
        gpu["capability"] = (
            fetch(c_int, attribute, table.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle),
            fetch(c_int, attribute, table.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle),
        )
        gpu["memory"] = fetch(c_size_t, driver.step("cuDeviceTotalMem_v2"), handle)
        return handle

    def _on_gpu(
        self, driver: Library, did: str, work: Callable[[int], None], expected: tuple[float, ...]
    ) -> None:
        """Give `work` a buffer that starts with _INPUT, and check how it starts afterwards."""
        host = (c_float * 8)(*_INPUT)
        size = ctypes.sizeof(host)
        address = fetch(DevicePointer, driver.step("cuMemAlloc_v2"), size)
        driver.step("cuMemcpyHtoDAsync_v2")(address, host, size, None)
        driver.step("cuCtxSynchronize")()
        work(address)
        driver.step("cuCtxSynchronize")()
        result = (c_float * 8)()
        driver.step("cuMemcpyDtoHAsync_v2")(result, address, size, None)
        driver.step("cuCtxSynchronize")()
        driver.step("cuMemFree_v2")(address)
        if (answer := tuple(result)[: len(expected)]) != expected:
            raise WrongAnswer(f"It computed {list(answer)}, and {list(expected)} is right.")
        self.facts["did"] = did

    @contextmanager
    def _if_exported(self) -> Iterator[None]:
        """Old releases lack some of these functions, and are none the worse for it."""
        try:
            yield
        except LibraryError as error:
            self.facts.setdefault("lacks", []).append(error.message.rpartition(" ")[2])

    @contextmanager
    def _expected_to_fail_with_no_gpu(self) -> Iterator[None]:
        try:
            yield
        except CudaError as error:
            if self._has_gpu:
                raise
            self.facts["did"] = f"loaded; with no GPU, its first call gives status {error.status}"

    def _announce(self, step: str | None, library: str | None) -> None:
        self._send(step=step, library=library)


def _release(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def main() -> None:
    child.prepare_to_be_watched()
    plan = json.loads(sys.argv[1])
    os.set_inheritable(plan["pipe"], False)
    with open(plan["pipe"], "w") as pipe:
        probe = Probe(lambda **news: print(json.dumps(news), file=pipe, flush=True), plan["calls"])
        for files in plan["targets"]:
            if not probe.try_library(*files):
                break
    os._exit(0)  # what a library does at exit is not the question


if __name__ == "__main__":
    main()
