"""Kernels, from source to a handle: compiled at first use, and then found in the cache."""

import marshal
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from cudaward_kernels.cuda import versions
from cudaward_kernels.cuda.compiler import Compiled, compile_program, version_of
from cudaward_kernels.cuda.driver import Gpu
from cudaward_kernels.cuda.kernel_cache import KernelCache
from cudaward_kernels.cuda.library import Library, fetch
from cudaward_kernels.cuda.table import Handle

# Entering loads the library.
Loader = Callable[[], AbstractContextManager[Library]]

_SOURCES = Path(__file__).parent
# NumPy rounds a product before it adds, which a fused multiply-add does not.
_OPTIONS = ("-default-device", "--fmad=false")
FIRST_WITH_KERNELS = 9000  # ours are C++14, and shuffle with the calls that 9.0 brought


class Modules:
    def __init__(self, gpu: Gpu, nvrtc: Loader, kernel_cache: KernelCache) -> None:
        self._gpu = gpu
        self._nvrtc = nvrtc
        self._cache = kernel_cache
        self._modules: dict[tuple[str, ...], int] = {}
        self._kernels: dict[tuple[int, str], int] = {}

    def built_in(self, file: str, macros: Mapping[str, object], name: str) -> int:
        """A kernel of one of this package's .cu files."""
        definitions = tuple(f"-D{macro}={value}" for macro, value in macros.items())
        if (key := (file, *definitions)) not in self._modules:
            source, options = (_SOURCES / file).read_text(), (*_OPTIONS, *definitions)
            program = file, source, options, self._gpu.capability, _headers()
            with self._nvrtc() as nvrtc:
                work = f"This operation's kernel ({file})"
                versions.require(FIRST_WITH_KERNELS, version_of(nvrtc), work, nvrtc.path)
                image = self._cache.fetch(
                    (_release(nvrtc), program), lambda: compile_program(nvrtc, *program).image
                )
                self._modules[key] = fetch(Handle, self._gpu.driver.step("cuModuleLoadData"), image)
        return self.kernel(self._modules[key], name)

    def compile(
        self,
        name: str,
        source: str,
        options: Callable[[Library], Sequence[str]],
        headers: Mapping[str, str],
        expressions: Sequence[str],
        included: Callable[[Sequence[str]], object],
    ) -> Compiled:
        """A client's program. From the options, `included` tells the state of its headers."""
        with self._nvrtc() as nvrtc:
            flags = tuple(options(nvrtc))
            program = name, source, flags, self._gpu.capability, dict(headers), tuple(expressions)
            stored = self._cache.fetch(
                (_release(nvrtc), program, included(flags)),
                lambda: marshal.dumps(tuple(compile_program(nvrtc, *program))),
            )
        return Compiled(*marshal.loads(stored))

    def kernel(self, module: int, name: str) -> int:
        if (module, name) not in self._kernels:
            get_function = self._gpu.driver.cuModuleGetFunction
            self._kernels[module, name] = fetch(Handle, get_function, module, name.encode())
        return self._kernels[module, name]


@cache
def _headers() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(_SOURCES.glob("*.cuh"))}


def _release(nvrtc: Library) -> tuple[int, ...]:
    """NVRTC does not tell its patch level, for which the size of its file stands."""
    size = os.path.getsize(nvrtc.path) if os.path.isfile(nvrtc.path) else 0
    return version_of(nvrtc), size
