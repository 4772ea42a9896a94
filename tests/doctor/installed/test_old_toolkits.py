"""CUDA 7.5 to 11, laid out as NVIDIA's installers for Linux and macOS, conda and pip leave them."""

import plistlib
import sys

import pytest

from cudaward_doctor import cudnn_search, hardware, load_failures, toolkits
from cudaward_doctor.load_failures import LoadFailure
from cudaward_doctor.releases import MAC_DRIVER
from tests.doctor.binaries import forge
from tests.doctor.installed.disk import SITE, around, library, link, put
from tests.doctor.installed.test_worker_search import refusal
from tests.nn.test_search import cudnn

PASCAL = (6, 1)


def choose(root, driver, capability=PASCAL, platform="linux", **env):
    machine = {"driver_version": driver, "capability": capability, "platform": platform}
    return toolkits.choose(env, [root / SITE / "nvidia"], root=root, **machine)


def loaded(toolkit):
    files = (f for name in ("cudart", "cublas", "nvrtc") for f in toolkit.files_to_load(name))
    return [file.name for file in files]


def on_linux(folder, release):
    for name in ("cudart", "cublas", "nvrtc-builtins", "nvrtc"):
        link(folder / f"lib{name}.so.{release}", library(folder / f"lib{name}.so.{release}.85"))


def on_a_mac(root, release, cublas):
    folder = root / f"Developer/NVIDIA/CUDA-{release}/lib"
    names = [f"libcudart.{release}.dylib", *cublas]
    names += [f"libnvrtc-builtins.{release}.dylib", f"libnvrtc.{release}.dylib"]
    for name in names:
        put(folder / name, forge.macho(f"@rpath/{name}"))
    return names


@pytest.mark.parametrize(
    ("driver", "capability", "release"),
    [
        (13000, (7, 5), "10.0"),
        (9020, PASCAL, "9.2"),
        (9010, PASCAL, "9.1"),
        (9000, PASCAL, "8.0"),
        (9010, (2, 1), "8.0"),
        (7050, (5, 2), "7.5"),
    ],
)
def test_the_newest_that_can_run_wins_wherever_it_is(tmp_path, driver, capability, release):
    on_linux(tmp_path / "conda/lib", "7.5")
    for each in ("8.0", "9.1", "9.2", "10.0"):
        on_linux(tmp_path / f"usr/local/cuda-{each}/lib64", each)
    chosen = choose(tmp_path, driver, capability, CONDA_PREFIX="/conda")
    assert loaded(chosen) == [
        f"lib{name}.so.{release}" for name in ("cudart", "cublas", "nvrtc-builtins", "nvrtc")
    ]


@pytest.mark.parametrize(
    ("nvrtc", "builtins"), [("11.0", "11.0"), ("11.1", "11.1"), ("11.2", "11.8")]
)
def test_any_driver_of_11_runs_any_11_but_12_comes_first(tmp_path, nvrtc, builtins):
    files = [
        "cuda_runtime/lib/libcudart.so.11.0",
        *("cublas/lib/libcublasLt.so.11", "cublas/lib/libcublas.so.11"),
        f"cuda_nvrtc/lib/libnvrtc-builtins.so.{builtins}",
        f"cuda_nvrtc/lib/libnvrtc.so.{nvrtc}",
    ]
    names = [library(tmp_path / SITE / "nvidia" / file).name for file in files]
    on_linux(tmp_path / "usr/local/cuda/lib64", "12")
    assert loaded(choose(tmp_path, 11000)) == names
    assert choose(tmp_path, 12000).major == 12
    assert choose(tmp_path, 12000, capability=(3, 5)).major == 11


@pytest.mark.parametrize("system", ["usr/lib/x86_64-linux-gnu", "usr/lib64"])
def test_the_cublas_of_10_1_and_10_2_lies_apart_under_one_name(tmp_path, system):
    for release in ("10.1", "10.2"):
        library(tmp_path / f"usr/local/cuda-{release}/lib64/libcudart.so.{release}")
    library(tmp_path / system / "libcublas.so.10.0.130")
    assert refusal(tmp_path, driver=10020, capability=PASCAL).cause != "driver-too-old"
    name = tmp_path / system / "libcublas.so.10"
    link(name, library(name.with_name("libcublas.so.10.2.2.89")))
    assert choose(tmp_path, 10020).find("cublas") == name
    assert refusal(tmp_path, driver=10010, capability=PASCAL).cause == "driver-too-old"
    older = library(name.with_name("libcublas.so.10.2.1.243"))
    pinned = choose(tmp_path, 10010, CUDAWARD_CUDA_HOME="/usr/local/cuda-10.1")
    assert pinned.find("cublas") == older


def test_a_mac_has_its_own_names_and_folders(tmp_path):
    old = on_a_mac(tmp_path, "7.5", ["libcublas.7.5.dylib"])
    middle = on_a_mac(tmp_path, "9.1", ["libcublas.9.1.dylib"])
    new = on_a_mac(tmp_path, "10.1", ["libcublasLt.10.dylib", "libcublas.10.dylib"])
    for driver, names in ((8000, old), (9020, middle), (10010, new)):
        assert loaded(choose(tmp_path, driver, (3, 0), "darwin")) == names
    with pytest.raises(LoadFailure):
        choose(tmp_path, 10010, (3, 0), "linux")

    (tmp_path / "Developer/NVIDIA/CUDA-10.1").rename(tmp_path / "moved")
    assert loaded(choose(tmp_path, 10010, PASCAL, "darwin", DYLD_LIBRARY_PATH="/moved/lib")) == new
    assert toolkits.driver_file("darwin") == "/usr/local/cuda/lib/libcuda.dylib"


@pytest.mark.parametrize(
    ("driver", "platform", "library", "advice"),
    [
        (11040, "linux", "libcublas.so.11", "nvidia-cublas-cu11"),
        (10020, "linux", "libcublas.so.10", "cudatoolkit=10.2"),
        (9010, "linux", "libcublas.so.9.1", "CUDA 9.1 from NVIDIA's"),
        (10010, "darwin", "libcublas.10.dylib", "CUDA 10.1 from NVIDIA's"),
    ],
)
def test_with_none_the_fix_is_for_this_driver(tmp_path, driver, platform, library, advice):
    with pytest.raises(LoadFailure) as caught:
        choose(tmp_path, driver, platform=platform)
    finding = caught.value.finding
    assert (finding.cause, finding.library) == ("library-missing", library)
    assert advice in str(finding)


def test_cudnn_7_goes_with_9_and_8_with_11(tmp_path):
    def search(driver, platform="linux"):
        toolkit = choose(tmp_path, driver, platform=platform)
        return cudnn_search.files_to_load(toolkit, around(tmp_path))

    folder = tmp_path / "usr/local/cuda/lib64"
    on_linux(folder, "9.1")
    for name in ("libcudart.so.11.0", "libcublas.so.11"):
        library(folder / name)
    eight = cudnn(folder, 8, cuda=11)
    with pytest.raises(LoadFailure, match=r"With CUDA 9\.1, `nn` can use 7"):
        search(9010)
    seven = library(folder / "libcudnn.so.7")
    assert search(9010) == [seven]
    assert search(11020)[-1] == eight

    on_a_mac(tmp_path, "9.1", ["libcublas.9.1.dylib"])
    dylib = put(tmp_path / "usr/local/cuda/lib/libcudnn.7.dylib", forge.macho("libcudnn.7.dylib"))
    assert search(9010, "darwin") == [dylib]


@pytest.mark.parametrize(
    ("words", "cause", "culprit"),
    [
        (
            "Library not loaded: @rpath/libcublasLt.10.dylib\n  Referenced from: P\n"
            "  Reason: image not found",
            "library-missing",
            "libcublasLt.10.dylib",
        ),
        (
            "no suitable image found.  Did find:\n\tP: mach-o, but wrong architecture",
            "wrong-architecture",
            "/a/libcublas.10.dylib",
        ),
        (
            "tried: 'Q' (no such file), 'P' (mach-o file, but is an incompatible architecture "
            "(have 'x86_64', need 'arm64'))",
            "wrong-architecture",
            "/a/libcublas.10.dylib",
        ),
        (
            "no suitable image found.  Did find:\n\tP: file too short",
            "corrupt-library",
            "/a/libcublas.10.dylib",
        ),
        *(
            (
                f"tried: 'Q' (no such file), '/a/libcublas.10.dylib' ({why})",
                cause,
                "/a/libcublas.10.dylib",
            )
            for why, cause in [
                ("slice is not valid mach-o file", "wrong-architecture"),
                (
                    "segment '__TEXT' load command content extends beyond end of file",
                    "corrupt-library",
                ),
                ("duplicate LC_RPATH '@loader_path'", "broken-rpath"),
            ]
        ),
    ],
)
def test_dylds_words(tmp_path, words, cause, culprit):
    path = "/a/libcublas.10.dylib"
    message = f"dlopen({path}, 6): {words}"
    finding = load_failures.explain_refusal(path, message, 10, around(tmp_path))
    assert (finding.cause, finding.library) == (cause, culprit)


@pytest.mark.skipif(bool(hardware.nvidia_gpus()), reason="this machine has a GPU")
@pytest.mark.parametrize("words", ["image not found", f"tried: '{MAC_DRIVER}' (no such file)"])
def test_a_mac_without_cuda_may_take_the_cpu(words):
    finding = load_failures.from_loader(MAC_DRIVER, f"dlopen({MAC_DRIVER}, 6): {words}", None)
    assert finding.cause == "driver-missing" and "CUDAWARD_DEVICE=cpu" in finding.fix.text


def test_a_mac_whose_driver_was_left_behind_by_an_update_may_not(tmp_path):
    info = {"IOKitPersonalities": {"NVDAStartup": {"NVDARequiredOS": "17G65"}}}
    kext = tmp_path / "Library/Extensions/NVDAStartupWeb.kext"
    put(kext / "Contents/Info.plist", plistlib.dumps(info))
    system = plistlib.dumps({"ProductBuildVersion": "17G14042"})
    put(tmp_path / "System/Library/CoreServices/SystemVersion.plist", system)
    finding = load_failures.from_status(MAC_DRIVER, "CUDA_ERROR_NO_DEVICE", "", {}, root=tmp_path)
    assert finding.cause == "driver-mismatch"


@pytest.mark.parametrize(("kind", "count"), [(0x030000, 1), (0x040300, 0)], ids=["GPU", "audio"])
def test_a_macs_gpu_is_found_in_its_io_registry_with_no_driver(tmp_path, monkeypatch, kind, count):
    def device(vendor, kind, *children):
        numbers = {"vendor-id": vendor, "device-id": 0x0FE9, "class-code": kind}
        entry = {key: number.to_bytes(4, "little") for key, number in numbers.items()}
        return {**entry, "pcidebug": "1:0:0", "IORegistryEntryChildren": list(children)}

    registry = [device(0x8086, 0x030000), device(0x8086, 0x060400, device(0x10DE, kind))]
    put(tmp_path / "registry", plistlib.dumps(registry))
    put(tmp_path / "ioreg", f"#!/bin/sh\nexec /bin/cat '{tmp_path}/registry'").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(hardware, "_cards_of_this_mac", hardware._cards_of_this_mac.__wrapped__)
    assert [card.model for card in hardware.cards()] == ["10de:0fe9"] * count
    finding = load_failures.from_loader(
        MAC_DRIVER, f"dlopen({MAC_DRIVER}, 6): image not found", None
    )
    assert finding.summary.startswith("There is an NVIDIA GPU") == bool(count)


@pytest.mark.parametrize(("release", "capability"), [("7.5", PASCAL), ("8.0", (7, 0))])
def test_a_toolkit_from_before_the_gpu(tmp_path, release, capability):
    on_linux(tmp_path / "usr/local/cuda/lib64", release)
    with pytest.raises(LoadFailure) as caught:
        choose(tmp_path, 10000, capability)
    assert caught.value.finding.cause == "gpu-unsupported"
