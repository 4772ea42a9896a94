# Everything is installed under .venv and .build, from Python, make and a C++ compiler.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
ONE_THREAD := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 VECLIB_MAXIMUM_THREADS=1

# NVIDIA's real libraries and headers, for the simulated driver. They exist for Linux only.
TOOLKITS := $(if $(filter Linux,$(shell uname)),$(foreach name,cuda12 cuda13 cudnn solvers,.build/$(name)/installed))
WHEELS_12 := $(foreach name,cuda-runtime cuda-nvrtc cublas cuda-nvcc cuda-cccl,'nvidia-$(name)-cu12==12.9.*')
WHEELS_13 := $(foreach name,cuda-runtime cuda-nvrtc cublas cuda-crt cuda-cccl,'nvidia-$(name)==13.0.*')
WHEEL_CUDNN := 'nvidia-cudnn-cu13==9.13.*'
# Their headers, and the LAPACK and the FFT that their simulated twins compute with.
WHEELS_SOLVERS := 'nvidia-cusolver==12.0.4.*' 'nvidia-cufft==12.0.0.*' 'scipy-openblas32==0.3.30.*' 'cmeel-eigen==3.4.*'
WHEELS_PYCUDA := 'nvidia-curand==10.4.0.*' $(foreach name,cuda-runtime cuda-crt cuda-cccl cuda-nvcc nvvm cuda-profiler-api,'nvidia-$(name)==13.0.*')
PYCUDA_TOOLKIT := $(CURDIR)/.build/pycuda/toolkit/nvidia/cu13
# PyTorch is large, and stays out of .venv.
MODEL ?= .build/model
WITH_MODEL := PYTHONPATH=$(abspath $(MODEL))$${PYTHONPATH:+:$$PYTHONPATH}

.PHONY: demo test soak simulator bytecode lint test-thorough test-as-macos test-kernels test-scipy test-torch test-wheels test-catalog test-pycuda test-old-cuda share-a-model macos-wheels bench gpu-check nvidia clean

demo: nvidia
	$(BIN)/python examples/demo.py

# Tests start thousands of Pythons, which should find bytecode, and spend half their time waiting.
PARALLEL := --numprocesses $$((2 * $$(getconf _NPROCESSORS_ONLN))) --maxprocesses 8 --dist worksteal
AS_ON_MACOS := $(ONE_THREAD) $(BIN)/python -m tests.platform.macos -q --device cpu $(PARALLEL)
# The portable tests that reach what macOS does differently: sockets, segments, deaths and dyld.
NEAR_THE_SYSTEM := $(addprefix tests/,test_project.py::test_the_demo platform launchd nn/test_search.py \
	daemon/test_recovery.py daemon/test_shortages.py client/test_results.py actors/test_data.py cli/test_crashes.py)
test test-as-macos: export PYTHONDONTWRITEBYTECODE =
test: lint simulator bytecode
	$(ONE_THREAD) $(BIN)/pytest -q $(PARALLEL) $(PYTEST)
	$(if $(TOOLKITS),$(AS_ON_MACOS) $(NEAR_THE_SYSTEM))

# Or each of the suite's processes would compile the same files at once.
bytecode: .venv/test-tools
	$(BIN)/python -m compileall -q cli client daemon doctor kernels launchd proto
	$(ONE_THREAD) $(BIN)/pytest --collect-only -qqq > /dev/null

# Every portable test, with the branches for macOS taken.
test-as-macos: .venv/test-tools
	$(AS_ON_MACOS) $(PYTEST)

# Every seed, line and call, where `make test` takes a sample. test-kernels has the rest of xp's.
test-thorough: .venv/test-tools $(TOOLKITS)
	$(ONE_THREAD) $(BIN)/pytest -q $(PARALLEL) --thorough -m 'not simulator' tests/xp
	$(ONE_THREAD) $(BIN)/pytest -q $(PARALLEL) --thorough $(addprefix tests/,actors client daemon doctor/logs)

# The chaos run, for ten minutes on each device.
SOAK_SECONDS ?= 600
SEED ?= 1
soak: .venv/test-tools $(TOOLKITS)
	$(ONE_THREAD) $(BIN)/python -m tests.chaos --device cpu --seconds $(SOAK_SECONDS) --seed $(SEED)
	$(ONE_THREAD) $(BIN)/python -m tests.chaos --device simulator --seconds $(SOAK_SECONDS) --seed $(SEED)

# The tests would build it too, but only once all else is installed.
simulator: .venv/installed $(TOOLKITS)
	$(if $(TOOLKITS),$(BIN)/python -m tests.simulator)

lint: types-linux types-darwin
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/lint-imports

types-%: .venv/test-tools
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

# Every built-in kernel on every dtype, against NumPy. It takes about 25 minutes.
test-kernels: .venv/test-tools $(TOOLKITS)
	$(BIN)/pytest -q --numprocesses auto tests/sweep
	$(BIN)/pytest -q --numprocesses auto --timeout 1800 --device simulator --thorough tests/xp

# SciPy's own tests of its functions that take the Array API, on the CPU device.
SCIPY_TESTS := special.tests.test_logsumexp $(addprefix stats.tests.test_,variation entropy quantile rank stats) \
	signal.tests.test_windows integrate.tests.test_quadrature differentiate.tests cluster.tests.test_vq fft.tests.test_helper
test-scipy: export CUDAWARD_HOME = $(CURDIR)/.build/scipy
test-scipy: .venv/test-tools
	$(ONE_THREAD) SCIPY_ARRAY_API=1 CUDAWARD_DEVICE=cpu $(BIN)/python -m pytest -q -c /dev/null -p no:cacheprovider --tb=short -m 'not xslow' \
		-p tests.libraries.scipy_plugin $(PYTEST) --pyargs $(addprefix scipy.,$(SCIPY_TESTS)); \
	status=$$?; $(BIN)/cudaward stop; exit $$status

test-torch: .venv/test-tools $(MODEL)/installed
	$(WITH_MODEL) $(BIN)/pytest -q -k torch tests/actors tests/client

test-wheels: .venv/test-tools $(TOOLKITS)
	$(BIN)/pytest -q --timeout 1800 tests/wheels
	CUDAWARD_TEST_WHEELS=.build/wheels $(BIN)/pytest -q tests/wheels_table

# The doctor's install commands against the real packages. It downloads 12 GB, and keeps none.
test-catalog: .venv/test-tools
	$(BIN)/pytest -q --timeout 1800 tests/wheels/real_catalog.py

test-pycuda: .venv/test-tools $(TOOLKITS) .build/pycuda/installed
	$(BIN)/pytest -q --device simulator tests/own_code/real_pycuda.py

# The suite on a simulated CUDA 9.1, after checks of real old libraries: 4 GB, through micromamba.
OLD_CUDA := $(foreach name,9.2 10.0 10.1 10.2 11.0 11.1 11.8 cudnn7 cudnn8,.build/old/$(name)/installed)
test-old-cuda: export CUDAWARD_TEST_WHEELS = $(CURDIR)/.build/old
test-old-cuda: .venv/test-tools $(TOOLKITS) $(OLD_CUDA)
	$(BIN)/pytest -q tests/old_cuda/real_libraries.py
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 8 --device simulator-9.1 -m simulator $(PYTEST)

macos-wheels: .venv/test-tools
	$(BIN)/python -m tests.platform.macos_wheels

# Four web workers and one real model, which is downloaded from Hugging Face at the first run.
share-a-model: .venv/test-tools $(MODEL)/installed
	$(WITH_MODEL) $(BIN)/python examples/share_a_model.py

bench: .venv/installed $(MODEL)/installed
	$(PIP) --editable '.[bench]'
	$(ONE_THREAD) $(WITH_MODEL) $(BIN)/python -m bench.cpu $(BENCH)

# Offline, run bench/gpu_check.py with any Python that has the packages.
gpu-check: nvidia .venv/test-tools
	$(BIN)/python bench/gpu_check.py

# NVIDIA's wheels for the driver that is here, if there is one.
nvidia: .venv/installed
	@extra=$$($(BIN)/python examples/which_extra.py); \
	if [ -n "$$extra" ]; then echo "Installing cudaward[$$extra]"; $(PIP) --editable ".[$$extra]"; fi

clean:
	rm -rf .venv .build dist

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | .venv/bin/pip
	$(PIP) --editable .
	touch $@

.venv/test-tools: .venv/installed
	$(PIP) --no-compile --editable '.[test]'
	touch $@

.build/cuda%/installed: | .venv/bin/pip
	$(PIP) --no-deps --upgrade --target $(@D) $(WHEELS_$*)
	touch $@

$(MODEL)/installed: | .venv/bin/pip
	$(PIP) --upgrade --target $(@D) sentence-transformers
	touch $@

.build/cudnn/installed: | .venv/bin/pip
	$(PIP) --no-deps --upgrade --target $(@D) $(WHEEL_CUDNN)
	touch $@

.build/solvers/installed: | .venv/bin/pip
	$(PIP) --no-deps --upgrade --target $(@D) $(WHEELS_SOLVERS)
	touch $@

FROM_CONDA_FORGE = micromamba create --quiet --yes --no-deps --override-channels -c conda-forge -p $(CURDIR)/$(@D)

.build/old/%/installed:
	$(FROM_CONDA_FORGE) cudatoolkit=$*
	touch $@

.build/old/cudnn7/installed:
	$(FROM_CONDA_FORGE) cudnn=7.6.5.32=h01f27c4_1
	touch $@

.build/old/11.8/installed: | .venv/bin/pip
	$(PIP) --no-deps --upgrade --target $(@D) $(foreach name,cuda-runtime cuda-nvrtc cublas cuda-nvcc cusolver cufft,'nvidia-$(name)-cu11==11.*')
	touch $@

.build/old/cudnn8/installed: | .venv/bin/pip
	$(PIP) --no-deps --upgrade --target $(@D) 'nvidia-cudnn-cu11==8.9.*'
	touch $@

# PyCUDA is compiled from source, which takes minutes, and linked to the simulated driver.
.build/pycuda/installed: | .venv/test-tools .build/cuda13/installed
	$(PIP) --no-deps --upgrade --target $(@D)/toolkit $(WHEELS_PYCUDA)
	ln -sf libcurand.so.10 $(PYCUDA_TOOLKIT)/lib/libcurand.so
	ln -sf "$$($(BIN)/python -c 'from tests.simulator import build; print(build("cuda", 13))')" $(PYCUDA_TOOLKIT)/lib/libcuda.so
	PATH="$(PYCUDA_TOOLKIT)/bin:$$PATH" $(PIP) --no-cache-dir --no-deps --upgrade --target $(@D)/site pycuda
	$(PIP) --upgrade --target $(@D)/site pytools platformdirs mako
	rm $(PYCUDA_TOOLKIT)/lib/libcuda.so
	touch $@
