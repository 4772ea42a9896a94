"""Kernels, from source to a handle: compiled at first use, and then found in the cache."""

import hashlib
import marshal
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

from cudaward_kernels.cuda import versions
from cudaward_kernels.cuda.compiler import Compiled, compile_program, prepare_builtins, version_of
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
_FIRST_WITH_MINIMAL = 12040  # which leaves out textures and the like, and a tenth of the time
_MOST_QUEUED, _MOST_MODULES = 32, 8192  # past these, no more is compiled in the background


class NotCompiled(Exception):
    pass


class Modules:
    def __init__(self, gpu: Gpu, nvrtc: Loader, kernel_cache: KernelCache) -> None:
        self._gpu = gpu
        self._nvrtc = nvrtc
        self._cache = kernel_cache
        self._modules: dict[tuple[str, ...], int] = {}
        self._compiling: dict[tuple[str, ...], Future[bytes]] = {}
        self._background = ThreadPoolExecutor(1, "compiler")
        self._kernels: dict[tuple[int, str], int] = {}

    def built_in(
        self,
        file: str,
        macros: Mapping[str, object],
        name: str,
        generated: str = "",
        waits: bool = True,
    ) -> int:
        """A kernel of one of our .cu files. Unless it waits, it may raise NotCompiled."""
        definitions = tuple([f"-D{macro}={value}" for macro, value in macros.items()])
        if (key := (file, generated, *definitions)) not in self._modules:
            if (image := self._from_background(key, waits)) is None:
                with self._nvrtc() as nvrtc:
                    image = self._image(nvrtc, key, waits)
            self._modules[key] = fetch(Handle, self._gpu.driver.cuModuleLoadData, image)
        return self.kernel(self._modules[key], name)

    def _from_background(self, key: tuple[str, ...], waits: bool) -> bytes | None:
        if (compiling := self._compiling.get(key)) is None:
            if not waits and len(self._modules) >= _MOST_MODULES:
                raise NotCompiled
            return None
        if not waits and not compiling.done():
            raise NotCompiled
        del self._compiling[key]
        return None if compiling.cancel() else compiling.result()

    def _image(self, nvrtc: Library, key: tuple[str, ...], waits: bool) -> bytes:
        file, generated, *definitions = key
        work = f"This operation's kernel ({file})"
        versions.require(FIRST_WITH_KERNELS, version := version_of(nvrtc), work, nvrtc.path)
        quicker = ("-minimal",) if version >= _FIRST_WITH_MINIMAL else ()
        source, options = _source(file), (*_OPTIONS, *quicker, *definitions)
        headers = _headers() | {"generated.cuh": generated}
        stored_as = _release(nvrtc), _digest(), key, options, self._gpu.capability

        def make() -> bytes:
            return compile_program(
                nvrtc, file, source, options, self._gpu.capability, headers
            ).image

        if waits:
            return self._cache.fetch(stored_as, make)
        if image := self._cache.find(stored_as):
            return image
        for old in [old for old, each in self._compiling.items() if each.done()][:-_MOST_QUEUED]:
            del self._compiling[old]  # it is on disk
        prepare_builtins(nvrtc, self._gpu.capability)
        nvrtc = nvrtc.unannounced()
        if len(self._compiling) < 2 * _MOST_QUEUED:
            self._compiling[key] = self._background.submit(self._cache.fetch, stored_as, make)
        raise NotCompiled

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


@cache
def _source(file: str) -> str:
    return (_SOURCES / file).read_text()


@cache
def _digest() -> str:
    """Of all of our sources."""
    sources = [path.read_bytes() for path in sorted(_SOURCES.glob("*.cu*"))]
    return hashlib.sha256(repr(sources).encode()).hexdigest()


def _release(nvrtc: Library) -> tuple[int, ...]:
    """NVRTC does not tell its patch level, for which the size of its file stands."""
    size = os.path.getsize(nvrtc.path) if os.path.isfile(nvrtc.path) else 0
    return version_of(nvrtc), size
