"""The GPU's providers, as far as they can be tested without one."""

import ctypes
import hashlib
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import models, twins
from support.stored import SIX_TENSOR_MODEL

from benchmarks import full_size
from transfusion_py import Config, Detector
from transfusion_py.errors import InferenceError, ModelError
from transfusion_py.network import hardware, providers, spec
from transfusion_py.network.models import find_model
from transfusion_py.network.optimizer import CacheEntry, GraphCache
from transfusion_py.network.providers import Graph
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.network.session import Session

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate provider")  # of the pretended GPU
no_gpu = pytest.mark.skipif(hardware.find_gpu() is not None, reason="this machine has a GPU")


@no_gpu
@pytest.mark.parametrize("pretend_driver", [False, True])
def test_a_fallback_is_named_if_there_is_a_gpu(cli, probe, monkeypatch, pretend_driver):
    """With a pretended driver ONNX Runtime really tries its GPU providers, and really fails."""
    if pretend_driver:
        monkeypatch.setattr(hardware, "find_gpu", lambda: hardware.Gpu("a GPU", (13, 0), (8, 6)))
    automatic = cli("model", "info", probe, "--json")
    assert automatic.json["provider"] == "cpu"
    assert ("runs on the provider cpu (not tensorrt" in automatic.err) == pretend_driver
    for name in ("cuda", "tensorrt"):
        named = cli("model", "info", probe, "-p", f"execution_provider:={name}", check=False)
        assert (named.status, named.out) == (2, "")
        assert f"provider {name} does not load" in named.err
    assert cli("model", "info", probe, "-p", "execution_provider:=cpu").err == ""


def tensorrt_options(folder, **parameters):
    model = find_model(folder)
    (_, options), (_, cuda), _ = providers.list_providers(
        providers.PROVIDERS["tensorrt"], Graph.from_model(model), model.configure(parameters)
    )
    assert cuda == {"cudnn_conv_algo_search": "HEURISTIC"}
    return options


def test_the_tensorrt_profile_covers_what_the_mode_can_send(tmp_path):
    clean = tensorrt_options(models.probe(tmp_path))
    compat = tensorrt_options(tmp_path, sampling_mode="autoware_compat", trt_precision="fp32")
    assert clean["trt_profile_min_shapes"] == "voxels:1x20x5,num_points:1,coors:1x4"
    assert clean["trt_profile_max_shapes"].startswith("voxels:65535x")
    assert [compat[f"trt_profile_{b}_shapes"].split("x")[1] for b in ("min", "opt", "max")] == [
        "els:5000",
        "els:30000",
        "els:60000",
    ]
    assert (clean["trt_fp16_enable"], compat["trt_fp16_enable"]) == (True, False)


def test_a_stored_small_model_runs_in_fp32_unless_the_user_says_otherwise(tmp_path):
    folder = shutil.copytree(SIX_TENSOR_MODEL, tmp_path / "model")
    assert not tensorrt_options(folder)["trt_fp16_enable"]
    assert tensorrt_options(folder, trt_precision="fp16")["trt_fp16_enable"]


def test_the_engine_cache_follows_the_content_and_spares_autowares_engine(tmp_path):
    (models.probe(tmp_path) / "transfusion.engine").write_text("theirs")
    first, again = (tensorrt_options(tmp_path)["trt_engine_cache_path"] for _ in range(2))
    precise = tensorrt_options(tmp_path, trt_precision="fp32")["trt_engine_cache_path"]
    retrained = tensorrt_options(models.probe(tmp_path, integer="int64"))["trt_engine_cache_path"]
    assert first == again
    assert len({first, precise, retrained, str(tmp_path)}) == 4
    assert (tmp_path / "transfusion.engine").read_text() == "theirs"


def test_onnx_runtime_knows_the_provider_options(tmp_path):
    folder = Path(onnxruntime.__file__).parent / "capi"
    if not (library := folder / "libonnxruntime_providers_tensorrt.so").exists():
        pytest.skip("this build has no TensorRT provider")
    content = library.read_bytes()
    assert [
        name
        for name in tensorrt_options(models.probe(tmp_path))
        if f"{name}\0".encode() not in content
    ] == []


@pytest.fixture
def pretended_gpu(monkeypatch):
    """The provider cuda loads, and the CPU does its work."""
    cuda = providers.PROVIDERS["cuda"]._replace(
        runtime_name="CPUExecutionProvider", build_options=lambda *_: {}
    )
    monkeypatch.setitem(providers.PROVIDERS, "cuda", cuda)
    monkeypatch.setitem(
        providers.PROVIDERS, "tensorrt", cuda._replace(name="tensorrt", runtime_name="absent")
    )
    monkeypatch.setattr(hardware, "find_gpu", lambda: hardware.Gpu("a GPU", (12, 8), (8, 6)))
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None, raising=False)


@pytest.mark.parametrize("wanted", ["auto", "tensorrt", "cuda"])
def test_two_graphs_run_on_cuda_in_place_of_tensorrt(pretended_gpu, wanted):
    sessions = Detector.load("builtin", execution_provider=wanted).network.sessions
    assert [session.provider.name for session in sessions] == ["cuda", "cuda"]


def test_a_provider_whose_first_run_fails_gives_way_with_the_true_cause(
    probe, pretended_gpu, monkeypatch, caplog
):
    """As CUDA's does without cuDNN."""
    run = Session.run

    def without_cudnn(session, inputs):
        if session.provider.name == "cuda":
            raise InferenceError("Failed to load libcudnn.so.9")
        return run(session, inputs)

    monkeypatch.setattr(Session, "run", without_cudnn)
    assert Detector.load(probe).network.provider == "cpu"
    assert "libcudnn.so.9" in caplog.text
    assert "pip install 'transfusion_py[cuda12]'" in caplog.text
    with pytest.raises(ModelError, match="libcudnn"):
        Detector.load(probe, execution_provider="cuda")


@pytest.mark.parametrize(
    ("mode", "counts"), [("clean", [2, 65_535]), ("autoware_compat", [5000, 60_000])]
)
def test_a_gpus_trial_has_the_fewest_and_the_most_pillars(
    probe, pretended_gpu, monkeypatch, mode, counts
):
    seen, run = [], onnxruntime.InferenceSession.run

    def counting(session, names, feed):
        seen.append(len(feed["coors"]))
        return run(session, names, feed)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counting)
    Detector.load(probe, execution_provider="cuda", sampling_mode=mode, optimize_graph=False)
    assert seen[:4] == [counts[0], counts[0], *counts]  # the CPU's check, and the engine's build
    assert counts[0] < seen[4] < counts[1]  # the street


def test_a_gpu_is_not_given_the_pillar_that_cudnn_refuses(probe, pretended_gpu):
    gpu, cpu = (Detector.load(probe, execution_provider=name) for name in ("cuda", "cpu"))
    crowd = np.random.default_rng(0).uniform((-90, -90, 0, 0), (90, 90, 2, 255), (90_000, 4))
    inputs = gpu(crowd).prepared.pillars.tensors
    assert len(inputs["voxels"]) == spec.MAX_PILLARS == 65_536
    expected = cpu.network({name: tensor[:65_535] for name, tensor in inputs.items()})
    twins.assert_same_bits(gpu.network(inputs), expected)
    twins.assert_same_bits(gpu.network.session.run_bound(inputs, "cpu"), expected)
    assert (cpu.network(inputs)["bbox_pred0"] != expected["bbox_pred0"]).any()


@pytest.mark.slow
def test_a_gpu_opens_the_same_bytes_at_every_start(tmp_path, pretended_gpu, monkeypatch):
    """TensorRT names its engine after the file, if it is given one."""
    grid = Config(point_cloud_range=[-7.68, -7.68, -3, 7.68, 7.68, 7], num_proposals=20)
    folder, graphs = full_size.write_model(tmp_path / "model", grid), []
    for cache in (tmp_path / "cache", tmp_path / "cache", "/dev/null/unwritable"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        graphs.append(Detector.load(folder, execution_provider="cuda").network.session.graph)
    assert "no stored canvas" in graphs[0].rewrites
    assert {type(graph.content) for graph in graphs} == {bytes}
    assert len({(graph.content, graph.sha256) for graph in graphs}) == 1


def write_overflowing_model(folder, base=0.0, gain=3e38):
    """The probe, whose box overflows if the cloud has any intensity."""
    model = onnx.load(models.probe(folder) / "transfusion.onnx")
    (mixing,) = (tensor for tensor in model.graph.initializer if tensor.name == "mixing")
    values = np.full((10, 8), base, "f4")
    values[3] = gain
    mixing.CopyFrom(onnx.numpy_helper.from_array(values, "mixing"))
    return models.save(model, folder)


def test_outputs_of_nan_are_never_an_empty_road(tmp_path, detect):
    with pytest.raises(ModelError, match="NaN"):
        Detector.load(write_overflowing_model(tmp_path / "always", base=np.nan))
    (tmp_path / "clouds").mkdir()
    for i, intensity in enumerate((0, 200, 0)):
        np.save(tmp_path / f"clouds/{i}.npy", np.full((50, 4), (5, 5, 0.5, intensity), "f4"))
    model = write_overflowing_model(tmp_path / "when bright")
    lines = detect("clouds", "-p", "densification_num_past_frames:=0", model=model)
    assert [line["status"] for line in lines] == ["ok", "inference_failed", "ok"]


def test_a_gpu_that_overflows_on_a_street_gives_way(tmp_path, pretended_gpu, caplog):
    assert Detector.load(write_overflowing_model(tmp_path, gain=1e30)).network.provider == "cuda"
    model = onnx.load(write_overflowing_model(tmp_path) / "transfusion.onnx")
    next(node for node in model.graph.node if node.output == ["mean"]).op_type = "ReduceMax"
    assert Detector.load(models.save(model, tmp_path)).network.provider == "cpu"
    assert "not cuda: its trial run gave NaN" in caplog.text


def test_the_grid_is_checked_on_the_cpu_before_a_gpu_starts(tmp_path, pretended_gpu, monkeypatch):
    """CUDA's kernels skip an index that is out of range."""
    grid = Config(point_cloud_range=[-7.68, -7.68, -3, 7.68, 7.68, 7], num_proposals=20)
    folder = full_size.write_model(tmp_path, grid)
    models.write_parameters(folder / "transfusion_ml_package.param.yaml", num_proposals=20)
    monkeypatch.setattr("transfusion_py.network.network._start_on_gpu", pytest.fail)
    with pytest.raises(ModelError, match="does not run on a grid"):
        Detector.load(folder, execution_provider="cuda")


def test_an_engine_is_announced_built_by_one_at_a_time_and_rebuilt_if_cut_off(tmp_path, caplog):
    model, built = find_model(models.probe(tmp_path)), []
    engine = Path(tensorrt_options(tmp_path)["trt_engine_cache_path"], "graph.engine")

    def start(fails=False):
        arguments = providers.PROVIDERS["tensorrt"], Graph.from_model(model), model.configure({})
        with providers.building_engine(*arguments):
            if not engine.exists():
                built.append(caplog.text.count("Building a TensorRT engine"))
                time.sleep(0.05)
                engine.write_text("half" if fails else "whole")
            if fails:
                raise KeyboardInterrupt
            assert engine.read_text() == "whole"

    caplog.set_level("INFO")
    with pytest.raises(KeyboardInterrupt):
        start(fails=True)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(start, [False] * 3))
    engine.write_text("who")
    start()
    assert built == [1, 2, 3]


def test_the_cache_keeps_the_graphs_that_were_used_last(home):
    entry = CacheEntry(rewrites=("any",), sha256=hashlib.sha256(b"graph").hexdigest())
    caches = [GraphCache(str(i), for_gpu=False) for i in range(7)]
    for cache in caches:
        cache.store(entry, b"graph")
        time.sleep(0.02)
        assert caches[0].load()
    assert [i for i, cache in enumerate(caches) if cache.load()] == [0, 4, 5, 6]
    assert len(list(home.rglob("*.onnx"))) == 4


DRIVER = """
int cuInit(int flags) { return 0; }
int cuDeviceGetName(char *name, int size, int device) { name[0] = 'G'; return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 75 ? CAPABILITY / 10 : attribute == 76 ? CAPABILITY % 10 : 0;
    return 0;
}
"""


@pytest.mark.parametrize(
    ("version", "capability", "packages"),
    [
        (13000, 61, "'transfusion_py[cuda12]' 'nvidia-cudnn-cu12<9.11'"),
        (13000, 70, "'transfusion_py[cuda12]' 'nvidia-cudnn-cu12<9.11'"),
        (13000, 75, "'transfusion_py[cuda13]'"),
        (12080, 86, "'transfusion_py[cuda12]'"),
    ],
)
def test_the_advice_fits_the_gpu_and_its_driver(
    tmp_path, monkeypatch, version, capability, packages
):
    (tmp_path / "driver.c").write_text(DRIVER)
    defines = f"-DVERSION={version}", f"-DCAPABILITY={capability}"
    command = "cc", "-shared", "-fPIC", *defines, "-o", "driver.so", "driver.c"
    subprocess.run(command, cwd=tmp_path, check=True)
    driver = ctypes.CDLL(str(tmp_path / "driver.so"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
    monkeypatch.setattr(hardware, "find_gpu", hardware.find_gpu.__wrapped__)
    monkeypatch.setattr(providers, "VERSION", (1, 32))
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(version_info=(3, 12)))
    for name in ("cuda", "tensorrt"):
        assert providers.PROVIDERS[name].suggest_cure().endswith(f"pip install {packages}.")
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(version_info=(3, 10)))
    assert "[cuda12]" in hardware.suggest_cuda_install()
