"""The words by which a log shows a trait of its machine. One template a line; see `phrases`."""

from cudaward_doctor.host import Trait

TRAITS: dict[Trait, str] = {
    "gpu-works": """
        Created <TensorFlow |>device <(|>/job:localhost/replica:0/task:0/device:GPU
        Created <TensorFlow |>device <(|>/device:GPU
        Creating TensorFlow device (/<gpu|device:GPU>
        PhysicalDevice(name='/physical_device:GPU
        [<CudaDevice|GpuDevice|cuda|gpu>(id=
        Result = PASS
        Num GPUs Available: <1|2|3|4|8>
        ggml_cuda_init: found <1|2|3|4|8> CUDA devices
        inference compute~...library=cuda
        Loaded cuDNN version {n}
        NCCL INFO ...Init COMPLETE
        Using gpu device 0
        Mapped name None to device cuda
        PaddlePaddle works well on {n} GPU
        <CUDA|GPU> available: True
        torch.cuda.is_available()<)|:|> True
    """,
    "cuda-called": "ggml_<cuda_init|init_cublas>:\nfailed to initialize CUDA:",
    "gpu-listed": """
        cuda_<gpu_|>executor.cc:{n}] <successful NUMA node read|could not open file to read NUMA>
        Found device 0 with properties
        Cannot dlopen some GPU libraries
    """,
    "smi-works": "NVIDIA-SMI {n} Driver Version\nGPU 0: ...(UUID: GPU-",
    "driver-works": """
        kernel version seems to match DSO
        NVIDIA-SMI {n} Driver Version
        GPU 0: ...(UUID: GPU-
    """,
    "no-driver": """
        /proc/driver/nvidia/version does not exist
        <nvidia-smi: command not found|command not found: nvidia-smi>
        <CUDA |>Driver Version<:| =| / Runtime Version> 0<$|.0|,>
        CUDA Driver Version: 0$
    """,
    "hidden": """
        CUDA_VISIBLE_DEVICES<=|:|=-1|: -1|=none|=void|=NoDevFiles>$
        CUDA_VISIBLE_DEVICES=<-1|none|NoDevFiles|python>
        CUDA_VISIBLE_DEVICES] = <-1|>$
        NVIDIA_VISIBLE_DEVICES=<none|void>
    """,
    "chosen": "CUDA_VISIBLE_DEVICES<=|] =|:|> {n}",
    "first-chosen": "CUDA_VISIBLE_DEVICES<=|] =|:|: [|> 0",
    "tensorflow-has-cuda": """
        Unable to register cu<FFT|DNN|BLAS> factory
        stream_executor/<cuda|dso_loader|platform/default/dso_loader>
        is_built_with_cuda()<|:> True
    """,
    "gpu-build": """
        CUDA used to build PyTorch: {n}
        torch.version.cuda<)|:|> {n}
        is_built_with_cuda()<)|:|> True
    """,
    "cpu-build": """
        <torch|version|__version__)><==|-|:| >{n}+cpu
        <cpuonly|tensorflow-cpu|tensorflow_intel> {n}
        CUDA used to build PyTorch: None
    """,
    "forked": """
        multiprocessing/<popen_fork|pool|process>.py
        Process <ForkPoolWorker|Process|ForkProcess>-{n}
        in DataLoader worker process
        os.fork()
        <gunicorn|billiard|celery|uwsgi>/
        <import multiprocessing|from multiprocessing import|concurrent/futures/process.py>
    """,
    "never-forks": "<ggml_cuda|ggml-cuda|deviceQuery|AVHWDeviceContext|nvidia-container-cli>",
    "did-without": "Relying on driver to perform ptx compilation\nGenerating done",
    "mac-build": "BuildVersion: {n}\nNVIDIA Web Driver\nNVDAStartupWeb",
    "wsl": "/usr/lib/wsl\n/mnt/c/\nmicrosoft-standard\nWSL2",
    "variables-dropped": """
        being ignored in restricted program
        with restricted binary
        DYLD_ environment variables being ignored because
        not allowed in hardened program
    """,
    "bad-rpath": """
        <LC_RPATH|path|to:|tried:|,> <$ORIGIN|../local_config_cuda>
        no LC_RPATH's found
        Library not loaded: <@rpath/libc++.|@rpath/libSystem.|bazel-out/|../|build/>
        <not loaded:|tried:|RUNPATH|RPATH|rpath: [|runpath: [> </Users/runner/|/io/|/project/>
        <rpath|runpath>: [~</build/|/conda-bld/|/pip-build>
        search path=</io/|/project/|/build/>...<(RUNPATH|(RPATH> from file
    """,
    "search-variable": """
        <LD_LIBRARY_PATH|DYLD_FALLBACK_LIBRARY_PATH>=...<cuda|nvidia>
        echo $<LD_LIBRARY_PATH|DYLD_LIBRARY_PATH> /...<cuda|nvidia>
    """,
    "stubs-on-path": "LD_LIBRARY_PATH<=|:| />.../stubs",
    "sudo": "sudo <python|./|/|jupyter|make>\n<CRON[|Cron Daemon|systemd[1]: Start|setuid>",
    "protected": """
        /System/Library/Frameworks/Python.framework
        /Library/Python/2.7/site-packages
        <sh|/bin/bash|/usr/bin/env> <-c|python>
        <$|%> <./~.sh|sh ~.sh|bash ~.sh|/usr/bin/python>
    """,
    "driver-opened": "opened CUDA library libcuda.\nGetLib<cupti|curand>DsoHandle",
    "cudnn-opened": "opened CUDA library <libcudnn|libcufft>\nGetLibcudaDsoHandle",
    "relevant": """
        <cuda|cudnn|cublas|nvidia|gpu|python|site-packages|.dylib|^import>
        <torch|tensorflow|jax|cupy|numba|onnx|triton>
    """,
    "importing": """
        >>> <import|from> {word}
        <python|python3|python2|(lldb) r|(gdb) run|(gdb) r> -c <import|from> {word}
        ]: import {word}
        opened CUDA library
    """,
    "debugger": "^#0 0x\nframe #0: 0x\nThread {n} Crashed",
    "breakpoint": "Breakpoint {n},\nstop reason = breakpoint",
    "order-matters": """
        -c import ~,~Segmentation fault...-c import
        -c import ~,~-c import ~Segmentation fault
    """,
    "interrupted": """
        signal <SIGINT|SIGSTOP>
        ^KeyboardInterrupt
        Timeout ({n}:...)!
        py-spy dump
        Thread {n} (<idle|active>
        Attaching to process
        Analysis of sampling
    """,
    "jax-has-cuda": "jax_plugins<.|/|>xla_cuda\njax<_|->cuda1",
    "conda": "<anaconda|miniconda|miniforge|mambaforge|micromamba|/conda/|.conda/|^(base)>",
    "jetson": "<Jetson|JetPack|-tegra|/tegra/|nv_tegra_release|NvRmMem>",
    "kubernetes": "<kubectl|kubernetes|nvidia.com/gpu:>",
    "scheduler": "<slurmstepd|SLURM_JOB|^srun:|$ sbatch>",
}

# These are common, and nothing depends on where they are or how often.
SETTLED_ONCE_SEEN = {"relevant", "wsl", "forked", "never-forks", "tensorflow-has-cuda", "conda"}
