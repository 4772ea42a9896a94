"""What a log shows of its machine: the system, the GPU, the driver and the packages."""

from __future__ import annotations

import re
from dataclasses import replace

from cudaward_doctor import releases
from cudaward_doctor.host import Host, System, Trait
from cudaward_doctor.installed import catalog, names
from cudaward_doctor.installed.frameworks import is_of_gpu_stack, package_of_module
from cudaward_doctor.installed.names import Version, numbers
from cudaward_doctor.logs.reading import Reading
from cudaward_doctor.logs.traits import TRAITS

_SYSTEM_MARKS: dict[System, str] = {
    "linux": r"\.so\.\d|/home/|/usr/lib/(x86|aarch|wsl)|linux|shared ?object|/mnt/c/",
    "macos": r"\.dylib|(?<![c:])/Users/|darwin|macosx_|Mac ?OS ?X|macOS ?\d|fault: ?11|dyld"
    r"|Web ?Driver|Apple ?(clang|LLVM)|/Developer/NVIDIA|BuildVersion:|Apple ?M\d"
    r"|/opt/homebrew",
    "windows": r"\b[A-Z]:[\\/]|\b[c-h]:\\\w+\\|\.(dll|pyd|exe)\b|WinError|DLL ?load"
    r"|Visual ?(Studio|C\+)|win_amd64|WDDM +\||MSC v\.1",
}
# A frame in a package, or else in the user's own code.
_FRAME = re.compile(
    r"-packages[/\\]+(\w+)"
    r"""|File\s"(?!<frozen|[^"]*(?:-packages|\.pyx"|(?i:[/\\]lib[/\\])))[^"]+",\sline"""
    r"|Cell In ?\[|<ipython-input"
)
# Packages that speak without a traceback. Where several do, the first counts.
_SPEAKERS = {
    "onnxruntime": "(?i:onnxruntime)|ExecutionProvider",
    "tensorflow": r"tensorflow[/.]|dso_loader",
    "jax": r"jax\._src|jaxlib|jax\.devices",
    "faiss": r"Faiss|faiss(::|[.'])",
    "opencv-python": r"OpenCV[ (]|cv2\.(error|cuda)|DNN module",
    "dgl": r"DGLError|dgl/src|\bDGL\b",
    "torch": r"\b[tT]orch(\.|\s+is )|PyTorch|not found in the system path|TORCH_USE_CUDA|THC[uGB]"
    r"|aten[/\\]src|RuntimeError: (CUDA|cuDNN) error|CUDA kernel errors might|device_type of",
    "cupy": r"cupy[._]|CuPy",
    "pycuda": r"pycuda\.",
    "triton": r"triton\.|Triton Error",
    "ctranslate2": r"(?i:ctranslate2)|faster.whisper|whisperx|CUDA failed with error",
    "vllm": "(?i:vllm)",
    "bitsandbytes": r"of bitsandbytes|CUDA SETUP",
    "numba": r"numba\.cuda|CudaSupportError|CudaAPIError",
    "mxnet": r"MXNetError|USE_CUDA=1 to",
    "paddlepaddle": r"PaddlePaddle|\bPaddle\b|PreconditionNotMet",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "dlib": r"\bdlib\b",
    "tensorrt": r"\[(TRT|TensorRT)\]|TensorRT release",
    "llama-cpp-python": r"llama.cpp.python",
    "llama.cpp": r"ggml[-_]|llama\.cpp|gpu-layers",
    "ffmpeg": r"_(nvenc|cuvid)\b|AVHWDeviceContext",
}
# A template cannot give these, or would match each line of a long log.
_SURROUNDINGS: dict[Trait, str] = {
    "container": r"\b\w{1,32}@[0-9a-f]{12}\b|\b[Ii]n(side)? (a|the|my) ([Dd]ocker )?container"
    r"|\b(docker|podman) (run|compose)\b|Error response from daemon",
    "wsl": r"@(?:DESKTOP|LAPTOP)-\w+:[~/]|(?i:\bWSL\b)|/mnt/[cd]/"
    r"|NVIDIA-SMI ([\d.]+) +Driver Version: (?!\1 )\d{3}\.\d\d ",  # Linux's tool, Windows's driver
    "arm": "aarch64",
}
_STATED_CUDA = re.compile(r"(?im)^[- ]{0,4}CUDA: *(\d\d?(?:\.\d+)*)|\bcuda[ =_]+v?(\d\d?\.\d)\b")
_TYPED_IMPORT = re.compile(r"""(?:>>> |-c ['"])(?:import|from) (\w+)""")
_VERSION = re.compile(
    r"(?i)(?<![\w./\\-])(?:py(?=torch))?"
    r"(torch(?:vision|audio)?|tensorflow|jax(?:lib)?|numpy|numba|xformers|vllm|flash[-_]attn)"
    r"(?:\s*==?\s*|\s+version:?\s*|\.__version__\W{1,9}|-|:?\s+)v?"
    r"(\d{1,3}\.\d{1,3}[\w.]{0,20}(?:\+\w+)?)"
    r"(?:[^\n]{0,30}\(you have (\d[\w.]{2,20}(?:\+\w+)?))?"
)
_ONLY_WANTED = re.compile(
    r"(?i)(requir\w+|needs|install|download|for|against|using|in the|with|only|on|least)\W{0,3}\Z"
)
_CAPABILITY = re.compile(
    r"(?i)(?<!required )(?:cuda|compute) capability:? (?:\(CC\) )?"
    r"(?:sm_(\d{1,2})(\d)|(\d{1,2})\.(\d))"
)
# The first that matches gives the compute capability.
_GPUS: dict[str, Version] = {
    r"RTX ?50[5-9]0|RTX PRO \d+ Blackwell": (12, 0), "GB10": (12, 1), r"G?B200": (10, 0),
    r"G?H[12]00": (9, 0), r"RTX ?40[5-9]0|L40S?": (8, 9), r"RTX ?30[5-9]0|RTX A\d000": (8, 6),
    r"A[18]00": (8, 0), r"RTX ?20[6-8]0|GTX ?16[56]0|Tesla T4": (7, 5), "V100": (7, 0),
    r"GTX? ?10[3-8]0|P40|MX ?[123][1-5]0": (6, 1), "P100": (6, 0), r"GTX ?9[5-8]0|M[46]0": (5, 2),
    r"K80": (3, 7), r"GTX? ?7[1-8]0M?|K[24]0[cm]?": (3, 5),
}  # fmt: skip
_ANY_GPU = re.compile(rf"(?=[A-Z])\b({'|'.join(_GPUS)})(?:Ti)?\b")
_PLENTY_OF_BYTES = 1 << 30
_MOST_FRAMES = 200


def host_of(reading: Reading, known: Host | None = None) -> Host:
    """`known` is the machine itself, where that is at hand. The log then only adds to it."""
    text, whole = reading.ends, reading.ends.replace("\n", "")
    counts = {system: len(re.findall(marks, whole)) for system, marks in _SYSTEM_MARKS.items()}
    host = replace(known) if known else Host(max(counts, key=lambda system: counts[system]))
    shown = {trait: lines[0] for trait in (*TRAITS, "crashed") if (lines := reading.lines(trait))}
    host.traits = {**shown, **host.traits}
    host.in_use = [*host.in_use, *_in_use(text)][-_MOST_FRAMES:]
    host.versions = _versions(text)
    both = text + text.replace("\n", "")  # a narrow terminal may have cut a name in two
    host.capability = host.capability or _capability(both)
    if printed := re.search(r"(?<![\d.])[12]\.\d+\.\d+\+(cpu|cu\d+)(?=\W{0,3}False)", both):
        host.versions.setdefault("torch", printed[0])  # beside torch.cuda.is_available()
    if "+cu" in host.version_of("torch"):
        host.traits["gpu-build"] = ""
    elif host.version_of("torch").endswith("+cpu") and (known is None or "torch" in host.in_use):
        host.traits.setdefault("cpu-build", f"torch is {host.version_of('torch')}.")
    free = [float(count.partition(".")[0]) for count in reading.values("free-memory", "n")]
    if free and min(free) > _PLENTY_OF_BYTES:
        host.traits["memory-to-spare"] = ""
    host.driver_cuda = host.driver_cuda or _driver_cuda(both)
    if known is None:
        _add_what_a_disk_would_show(host, reading)
    return host


def _add_what_a_disk_would_show(host: Host, reading: Reading) -> None:
    text = reading.ends
    host.toolkits = {numbers(x.fields["n"]): x.line for x in reading.hits["toolkit"]}
    for stated in _STATED_CUDA.finditer(text):
        if not _is_only_wanted(stated):
            host.toolkits.setdefault(numbers(stated[1] or stated[2]), stated[0].strip())
    host.toolkits = {k: line for k, line in host.toolkits.items() if (5,) <= k < (20,)}
    for hit in reading.hits["opened"]:
        if release := catalog.release_of(names.parse(hit.fields["lib"])):
            host.toolkits.setdefault(numbers(release), hit.line)
    if tag := re.search(r"\+cu(\d\d)(\d)", host.version_of("torch")):
        host.toolkits.setdefault(
            numbers(".".join(tag.groups())), f"torch is {host.version_of('torch')}."
        )
    if python := re.search(r"(?i)(?:python ?|cpython-|cp)(3)\.?(\d{1,2})\b", text):
        host.python = numbers(".".join(python.groups()))
    for trait, words in _SURROUNDINGS.items():
        if shown := re.search(words, text):
            host.traits.setdefault(trait, shown[0])


def speaker_of(line: str) -> str:
    """The package that a line names as its own. A folder's name may be anything."""
    words = re.sub(r"\S*[/\\](envs|home|Users)[/\\]\S*", "", line)
    return next((package for package, marks in _SPEAKERS.items() if re.search(marks, words)), "")


def _is_only_wanted(found: re.Match[str]) -> bool:
    return bool(_ONLY_WANTED.search(found.string, max(0, found.start() - 20), found.start()))


def _in_use(text: str) -> list[str]:
    said = re.sub(r"(named|from) '[\w.]+'", "", text)  # a module that is missing is not at work
    speakers = [package for package, words in _SPEAKERS.items() if re.search(words, said)]
    speakers += [x for x in _TYPED_IMPORT.findall(text) if is_of_gpu_stack(x)][-1:]
    frames = [module and package_of_module(module) for module in _FRAME.findall(text)]
    unwrapped = "".join(text.split())
    named = map(package_of_module, re.findall(r"DLLloadfailedwhileimporting(\w+)", unwrapped))
    frames += filter(is_of_gpu_stack, named)
    return [*(each for each in reversed(speakers) if each not in frames), *frames]


def _versions(text: str) -> dict[str, str]:
    """Of those that are installed, and not only asked for. A fuller spelling wins."""
    versions: dict[str, str] = {}
    for found in _VERSION.finditer(text):
        name, version = package_of_module(found[1].lower()), (found[3] or found[2]).rstrip(".")
        is_wanted = not found[3] and _is_only_wanted(found)
        if not is_wanted and not versions.get(name, "").startswith(version):
            versions[name] = version
    return versions


def _capability(text: str) -> Version:
    if stated := _CAPABILITY.search(text):
        return tuple(int(part) for part in stated.groups() if part)
    named = _ANY_GPU.findall(text)
    return next((cc for gpus, cc in _GPUS.items() if any(re.fullmatch(gpus, x) for x in named)), ())


def _driver_cuda(text: str) -> Version:
    """As nvidia-smi shows it, as PyTorch quotes it, or by the driver's own release."""
    if shown := re.search(r"Driver Version: [\d.]+\s+CUDA Version: (\d\d\.\d)", text):
        return numbers(shown[1])
    if quoted := re.search(r"too old \(found version (\d{1,2})0(\d)0\)", text):
        return int(quoted[1]), int(quoted[2])
    driver = re.search(r"(?i)driver(?: version)?:? ([3-9]\d\d)\.\d", text)
    return releases.cuda_of_driver(int(driver[1])) if driver else ()
