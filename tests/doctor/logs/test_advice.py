"""A row for each kind of message: its first cause, words of its first fix, and the message."""

import pytest

from cudaward_doctor.logs import explain_text

SITE = "/v/lib/python3.11/site-packages"
GONE = "cannot open shared object file: No such file or directory"
SMI = "| NVIDIA-SMI {} Driver Version: {}  CUDA Version: 12.2 |\n"


def inside(package, error):
    return f'  File "{SITE}/{package}/core.py", line 1, in start\n{error}'


# fmt: off
ROWS = [
    # Libraries, by who asks for them.
    ("library-missing", "/usr/local/cuda/lib64", f"./plum: libcudart.so.12: {GONE}"),
    ("library-missing", "getsitepackages", f"OSError: libcublas.so.12: {GONE}"),
    ("library-missing", "cudatoolkit=10.2", f"OSError: libcusparse.so.10: {GONE}"),
    ("library-missing", "=10.1 cudnn=7", inside("tensorflow", f"libcudart.so.10.1: {GONE}")),
    ("library-missing", "[cuda,cudnn]", inside("onnxruntime", f"libcublasLt.so.11: {GONE}")),
    ("library-missing", "cupy-cuda12x[ctk]", inside("cupy", f"OSError: libnvrtc.so.12: {GONE}")),
    ("library-missing", "--target cudnn9", inside("torch", f"libcudnn_ops.so.9: {GONE}")),
    ("library-missing", "cublas-cu11", "third-party dynamic library (a.dll;cublas64_11.dll) that "
     "Paddle depends on"),
    ("library-missing", "cudnn=7", "./plum: error while loading shared libraries: libcudnn.so.7"),
    ("library-missing", "mkl=2021", f"ImportError: libmkl_core.so.1: {GONE}"),
    ("library-missing", "TensorRT", "FileNotFoundError: Could not find: nvinfer.dll."),
    ("library-missing", "zlibwapi", "Process finished with exit code -1073740791"),
    ("library-missing", "--no-build-isolation", "ImportError: No module named 'flash_attn'"),
    ("driver-missing", "CAPABILITIES", "[h264_nvenc @ 0x1] Cannot load libnvidia-encode.so.1"),
    ("symbol-missing", "OpenBLAS", f"{SITE}/plum/_c.so: undefined symbol: sgesdd_"),
    ("library-missing", "tensorrt-cu12-libs", inside("torch", f"libnvinfer.so.10: {GONE}")),
    ("library-missing", "and-cuda", "tensorflow/a.cc] Could not find cuda drivers on your machine\n"
     "tensorflow/b.cc] Cannot dlopen some GPU libraries"),
    ("system-too-old", "Put a newer", "libstdc++.so.6: version `GLIBCXX_3.4.32' not found"),
    ("symbol-missing", "Visual C++", "WinError 127 - while loading plum"),
    ("broken-install", "cupy", inside("cupy", "ImportError: cannot import name stone")),
    ("library-missing", "jax[cuda12]", "CUDA backend failed to initialize: Unable to load CUDA."),
    ("symbol-missing", "-lcudart", "libplum.so: undefined symbol: __cudaRegisterFatBinary"),
    ("cpu-only-build", "faiss", inside("faiss", "NameError: name 'GpuIndexFlat' is not defined")),
    ("package-mismatch", "numba", inside("cudf", "    from numba import stone\n"
     "ImportError: cannot import name 'stone'")),
    ("package-mismatch", "isolation torch-sparse", "f'PyTorch and torch_sparse were compiled '\n"
     "RuntimeError: PyTorch and torch_sparse were compiled with different CUDA versions."),
    ("driver-not-ready", "nvidia-modprobe", "lstat /dev/nvidia0: no such file or directory"),
    # What a program says on its way to the real error, or after it.
    ("driver-too-old", "Update", "library to query for Nvidia GPUs: /lib/libcuda.so.1: wrong ELF "
     "class: ELFCLASS32\n/lib64/libcuda.so.1: undefined symbol: cuCtxCreate_v3"),
    ("driver-not-ready", "Reload", "ggml_cuda_init: failed to initialize CUDA: unknown error\n"
     "warning: not compiled with GPU offload support"),
    # Statuses of any call, and systems by their lesser marks.
    ("no-device", "NVIDIA GPU", "cuInit() returned 100"),
    ("driver-too-old", "Update", "cudaGetDevice() failed with error #35"),
    ("driver-too-old", "TRITON_PTXAS_PATH", "Triton Error [CUDA]: device kernel image is invalid"),
    ("cpu-only-build", "mps", "Torch not compiled with CUDA enabled\nChip: Apple M2"),
    ("driver-not-ready", "Restart", "c:\\plum\\a.h:9: cudaMalloc failed: unknown error"),
    # Builds from source.
    ("version-mismatch", "nvcc", "You are using ptxas 11.0.221, which is older than 11.1."),
    ("compiler-unsupported", "cl.exe", "nvcc fatal : cl.exe in PATH (C:/a) differs from -ccbin"),
    ("library-off-path", "CUDA_HOME", "a.h:1:10: fatal error: cusparse.h: No such file"),
    ("library-off-path", "CUDA_HOME", "/usr/bin/ld: cannot find -lcurand"),
    ("library-missing", "CPATH", "a.h:1:10: fatal error: cudnn.h: No such file or directory"),
    ("library-missing", "Visual Studio", "No CUDA toolset found."),
    ("version-mismatch", "/usr/bin/nvcc", "nvcc fatal : Value 'c++17' is not defined for option"),
    ("version-mismatch", "build it again", "/a/_ext.so: undefined symbol: __cudaSetupArgument"),
    ("version-mismatch", "build it again", "RuntimeError: Error building extension 'plum'"),
    ("broken-install", "--no-build-isolation", "No module named 'plum_cuda'"),
    ("broken-install", "another folder", "Shared library with base name 'llama' not found"),
    # Packages against each other.
    ("package-mismatch", "written for", "ModuleNotFoundError: No module named 'torch._six'"),
    ("package-mismatch", "numba>=0.6", "ImportError: plum requires numba version >= 0.6, but"),
    ("package-mismatch", "Upgrade torch", "AttributeError: module 'torch' has no attribute 'xpu'"),
    ("package-mismatch", "numpy<2", "ImportError: numpy.core.multiarray failed to import"),
    ("package-mismatch", "torchvision", "procedure entry point ?dim@Tensor@at@@QEBA could not be "
     r"located in the dynamic link library C:\v\site-packages\torchvision\image.pyd"),
    ("version-mismatch", "cuDNN 7.1", "Loaded runtime CuDNN library: 7600 (compatibility version "
     "7600) but source was compiled with 7102"),
    # The GPU and its driver.
    ("cpu-only-build", "On a Mac", "AssertionError: Torch not compiled with CUDA enabled"),
    ("cpu-only-build", "pytorch.org", "Invalid CUDA 'device=0' requested."),
    ("cpu-only-build", "xgboost", "XGBoost version not compile with GPU support."),
    ("cpu-only-build", "-DWITH_CUDA", "This CTranslate2 package was not compiled with CUDA"),
    ("no-device", "CUDA_VISIBLE_DEVICES", "RuntimeError: No CUDA GPUs are available"),
    ("device-hidden", "nvidia-ctk", SMI.format(535.54, 535.54) + 'could not select device driver ""'
     " with capabilities: [[gpu]]"),
    ("device-hidden", "Unset", SMI.format(535.54, 535.54) + "CUDA_ERROR_NO_DEVICE"),
    ("library-shadowed", "/usr/lib/wsl", SMI.format(535.112, 537.42) + "CUDA_ERROR_NO_DEVICE"),
    ("driver-not-ready", "reboot", "Call to cuInit results in CUDA_ERROR_NOT_INITIALIZED"),
    ("permission-denied", "Profile", "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
    ("driver-not-ready", "reboot", "cuda driver library init failure: 205"),
    ("gpu-unsupported", "cu126", "RTX 3090, torch 1.4.0\ncuDNN: CUDNN_STATUS_EXECUTION_FAILED"),
    ("gpu-unsupported", "faiss", "Faiss assertion 'err == CUBLAS_STATUS_SUCCESS' failed"),
    ("library-off-path", "ldconfig", "assert a('b'), c AssertionError: libcuda.so cannot found!"),
    ("version-mismatch", "cudnn", "Not enough GPU memory? DNN library initialization failed"),
]
# Wordings that no sign has, and that only their keywords give away.
UNKNOWN = [
    ("cpu-only-build", "PlumError: we looked, and a GPU could not be used"),
    ("cpu-only-build", "PlumError: for a GPU, build it with PLUM_GPU=ON"),
    ("driver-too-old", "PlumError: please upgrade the driver of your NVIDIA card"),
    ("gpu-unsupported", "PlumError: this kind of GPU isn't supported"),
    ("gpu-unsupported", "GeForce RTX 5080\nPlumError: a CUDA call failed"),
    ("device-hidden", "PlumError: the number of the GPU is out of range"),
    ("library-off-path", "PlumError: unable to locate a working nvcc"),
    ("library-missing", "PlumError: a library for CUDA has not been installed"),
    ("version-mismatch", "PlumError: expected another version of cuDNN"),
    ("version-mismatch", "PlumError: this needs CUDA 12.4 or later"),
    ("system-too-old", "PlumError: this requires GLIBC 2.28"),
]
HEALTHY = [
    "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!",
    "TypeError: can't convert cuda:0 device type tensor to numpy.",
    "FileNotFoundError: [Errno 2] No such file or directory: 'weights/gpu_model.pt'",
    "The detected CUDA version (11.8) has a minor version mismatch. This shouldn't be a problem.",
    "ModuleNotFoundError: No module named 'requests'",
    "Built with CUDA support: yes\nThe NVIDIA driver was upgraded, and CUDA's version matches",
    "This package requires CUDA 11.8 or higher.\nFound CUDA 12.4",
    "Error: the GPU kernel is not supported, falling back to the plain one",
    "step ok\n" * 40 + "we looked, and a GPU could not be used",
]
# fmt: on


@pytest.mark.parametrize(("cause", "words", "log"), ROWS)
def test_the_first_fix(cause, words, log):
    first = explain_text(f"{log}\n").findings[0]
    assert first.cause == cause
    assert words in " ".join([first.fix.text, *first.fix.commands])


@pytest.mark.parametrize(("cause", "log"), UNKNOWN)
def test_an_unknown_wording_gives_a_guess(cause, log):
    first = explain_text(f"{log}\n").findings[0]
    assert (first.cause, first.guess) == (cause, True)


@pytest.mark.parametrize("log", HEALTHY)
def test_another_kind_of_trouble_gives_no_finding(log):
    assert not explain_text(f"{log}\n").findings


def test_a_package_of_unknown_version_is_not_upgraded_without_what_it_needs():
    fix = explain_text(f"ImportError: {SITE}/torch/lib/libc10.so: file too short").findings[0].fix
    assert "--no-deps" not in str(fix.commands) and "version" in fix.text
