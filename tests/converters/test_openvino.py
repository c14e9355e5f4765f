import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import onnx
import pytest

import voxport
from tests.support import (
    PYANNOTE,
    V6,
    imports_of,
    in_new_process,
    manifest_of,
    scale_weight,
    small_network,
    snapshot,
    with_metadata,
)
from voxport.build.opening import open_model
from voxport.converters import target_of
from voxport.converters.openvino import bf16, library
from voxport.runtime.runner import OnnxRunner

CONVERT = ("convert", "openvino")
needs_bf16 = pytest.mark.skipif(not library.has_bf16(), reason="this CPU lacks bf16")
# Python loads this in a process and in each of its children, before anything else.
GUARD = """
import atexit, os, sys

def note(text):
    with open(os.environ["ATTEMPTS"], "a") as file:
        print(text, file=file)

def guard(event, arguments):
    if event.startswith(("socket.connect", "socket.send", "socket.getaddr", "socket.gethostby")):
        note(event)
        raise OSError("no network here")

sys.addaudithook(guard)
atexit.register(lambda: sys.modules.get("openvino_telemetry") and note("telemetry was loaded"))
"""


@pytest.fixture(scope="module")
def silero(cli, built, tmp_path_factory):
    """Its folder after the bare `convert`."""
    folder = shutil.copytree(built(V6), tmp_path_factory.mktemp("openvino") / V6)
    cli(*CONVERT, "--out-dir", folder.parent)
    return folder


@pytest.fixture
def own_silero(silero, tmp_path):
    return shutil.copytree(silero, tmp_path / V6)


@pytest.fixture
def network(tmp_path):
    """The options that convert a model that voxport does not know."""
    path = small_network(tmp_path / "net.onnx", shape=("n", 8, "h", 16))
    images = np.random.default_rng(0).standard_normal((16, 2, 8, 16, 16), np.float32)
    np.savez(tmp_path / "real.npz", image=images)
    return "--in-model", path, "--inputs", tmp_path / "real.npz"


def opened(path):
    return target_of(path).open(path, 1, "auto")


def images(*shape):
    return [np.random.default_rng(1).standard_normal(shape or (2, 8, 16, 16), np.float32)]


def error_of(path, inputs):
    [ours], [wanted] = opened(path).run(inputs), OnnxRunner(path.with_name("net.onnx")).run(inputs)
    return np.linalg.norm(ours - wanted) / np.linalg.norm(wanted)


def kernels_of(path):
    """The type that each convolution really computes in."""
    graph = opened(path)._idle[0].get_compiled_model().get_runtime_model()
    facts = [op.get_rt_info() for op in graph.get_ordered_ops()]
    convolutions = (each for each in facts if each["layerType"].astype(str) == "Convolution")
    return [each["runtimePrecision"].astype(str) for each in convolutions]


def test_each_fp32_form_converts_and_every_command_takes_it(cli, silero, recording):
    records, path = manifest_of(silero)["files"], silero / "model.sequence.xml"
    names = {name for name in records if name.endswith(".xml")}
    assert names == {"model.xml", "model.sequence.xml", "model.8k.xml"}
    assert [*records[path.name]["companions"]] == ["model.sequence.bin"]
    assert "model.xml, model.bin" in (silero / "README.md").read_text()

    assert (
        cli("vad", recording, "--model", path).out == cli("vad", recording, "--model", silero).out
    )
    # On a CPU with bf16, this holds only because the runner asks for fp32.
    [verdict] = voxport.verify.verify(path)
    assert (verdict.passed, verdict.recorded) == (True, False)
    assert verdict.parity[0].max_error < 2e-4
    shown, parent = voxport.show(path), voxport.show(path.with_suffix(".onnx"))
    assert (shown.model, shown.runtimes) == (V6, ["OpenVINO", "voxport"])
    assert shown.file.metadata == parent.file.metadata
    [timing] = voxport.bench(path, seconds=1, rounds=1, threads=1, parity=False)
    assert timing.size == shown.file.size > 0.9 * parent.file.size
    assert not imports_of("vad", recording, "--model", path) & {"torch", "onnx"}
    assert "openvino" not in imports_of("vad", recording, "--model", silero)


def test_the_weights_are_checked_rebuilt_and_removed_with_their_graph(cli, refusal, own_silero):
    command = *CONVERT, "--in-model", own_silero / "model.sequence.onnx"
    path, weights = own_silero / "model.sequence.xml", own_silero / "model.sequence.bin"
    assert "is up to date" in cli(*command).err
    right = weights.read_bytes()
    weights.write_bytes(right[:5000] + bytes(100) + right[5100:])
    assert "does not hold the weights" in refusal("verify", path)
    weights.write_bytes(right[:5000])
    assert "OpenVINO cannot read" in refusal("show", path)
    weights.unlink()
    assert f"{weights} does not exist" in refusal("show", path)
    assert "Converting" in cli(*command).err
    assert weights.read_bytes() == right

    listed = manifest_of(own_silero)
    listed["files"]["model.sequence.onnx"] |= {"sha256": "of an older export", "fingerprint": ""}
    (own_silero / "manifest.json").write_text(json.dumps(listed))
    cli("export", V6, "--out-dir", own_silero.parent)
    assert [path.exists(), weights.exists()] == [False, False]
    assert (own_silero / "model.bin").exists()


def test_a_wrong_file_is_not_written(refusal, built, tmp_path):
    path = shutil.copy(built(V6) / "model.sequence.onnx", tmp_path)
    scale_weight(path, "head.weight", 1.01)
    assert "is off by up to" in refusal(*CONVERT, "--in-model", path, code=1)
    assert [file.name for file in tmp_path.iterdir()] == ["model.sequence.onnx"]


def test_int8_computes_in_integers(cli, network, tmp_path):
    assert "100% of its weights compute" in cli(*CONVERT, *network, "--precision", "INT8").out
    path = tmp_path / "net.int8.xml"
    assert voxport.show(path).file.precision == "int8"
    assert [kind in ("u8", "i8") for kind in kernels_of(path)] == [True, True]
    assert 1e-4 < error_of(path, images()) < 0.05
    assert path.with_suffix(".bin").stat().st_size < 0.3 * network[1].stat().st_size


@needs_bf16
def test_bf16_computes_in_bf16_but_for_the_layers_that_a_plan_keeps(
    cli, network, tmp_path, monkeypatch
):
    cli(*CONVERT, *network, "--precision", "bf16")
    assert kernels_of(path := tmp_path / "net.bf16.xml") == ["bf16", "bf16"]
    assert 1e-4 < error_of(path, images()) < 0.02

    from voxport.converters.openvino import build

    monkeypatch.setitem(build._PLANS, "bf16", lambda source: [*bf16.plans(source)][-1:])
    assert "in fp32 up to" in cli(*CONVERT, *network, "--precision", "bf16").out
    assert kernels_of(path) == ["f32", "bf16"]

    monkeypatch.setattr(library, "has_bf16", lambda: False)
    assert "this CPU lacks" in voxport.show(path).load_error


def test_compensated_weights_fit_bf16_and_beat_the_nearest():
    random = np.random.default_rng(0)
    x = random.normal(1, 0.1, (500, 64)).astype(np.float32)
    weights = random.standard_normal((1, 64, 32), np.float32)
    rounded = bf16._compensated(weights, (x.T @ x)[None])
    assert not (rounded.view(np.uint32) & 0xFFFF).any()
    errors = [np.linalg.norm(x @ (w - weights)) for w in (rounded, bf16._nearest(weights))]
    assert errors[0] < errors[1] / 3


def test_threads_share_a_runner_at_any_shape(cli, network, tmp_path):
    cli(*CONVERT, *network)
    runner, exact = opened(tmp_path / "net.xml"), OnnxRunner(network[1])
    feeds = [images(1 + n % 5, 8, 16 + n % 7 * 40, 16) for n in range(60)]
    with ThreadPoolExecutor(3) as pool:
        for feed, [ours] in zip(feeds, [*pool.map(runner.run, feeds)], strict=True):
            np.testing.assert_allclose(ours, exact.run(feed)[0], atol=1e-4)
    assert len(runner._idle) <= 3


def test_an_input_that_cannot_run_is_an_error_not_the_last_output(built, speech):
    from voxport.converters.openvino import ir
    from voxport.converters.openvino.runner import OpenVinoRunner

    path = built(PYANNOTE) / "model.onnx"
    content = ir.serialize(library.core().read_model(path), {}, "fp32")
    runner, window = OpenVinoRunner(ir.load(content, path), path), speech[None, None, -16_000:]
    [before] = runner.run([window])
    with pytest.raises(voxport.InputError, match="OpenVINO cannot run"):
        runner.run([window[..., :100]])
    np.testing.assert_array_equal(runner.run([window])[0], before)


def test_metadata_stays_text_and_survives_an_editor(cli, network, tmp_path):
    odd = {'a <key> & "more"': "</net>\r\n\t說話 &amp; ", "empty": ""}
    with_metadata(network[1], network[1], **odd)
    cli(*CONVERT, *network, "--out-model", path := tmp_path / "說 話.xml")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert voxport.show(path).file.metadata.items() >= odd.items()


def test_someone_elses_file_is_read(silero, tmp_path):
    model = library.core().read_model(silero / "model.onnx")
    for halved, precision in ((False, "fp32"), (True, "fp16")):
        library.openvino().save_model(model, tmp_path / "theirs.xml", compress_to_fp16=halved)
        shown = voxport.show(tmp_path / "theirs.xml")
        assert (shown.model, shown.file.precision) == (V6, precision)
    assert open_model(tmp_path / "theirs.xml").outputs(np.zeros(1024, np.float32)).max() < 0.1


def test_bad_requests(refusal, network, silero, tmp_path, monkeypatch):
    (tmp_path / "net.bin").write_text("a checkpoint")
    (tmp_path / "page.xml").write_text("<html/>")
    (tmp_path / "page.bin").touch()
    before, int8 = snapshot(tmp_path), ("--precision", "int8")
    assert "net.bin exists already" in refusal(*CONVERT, *network)
    assert "OpenVINO cannot read" in refusal("show", tmp_path / "page.xml")
    assert "fp32, bf16 or int8" in refusal(*CONVERT, *network, "--precision", "fp16")
    assert "--target-platform does not" in refusal(*CONVERT, "--target-platform", "rk3588")
    assert "--input-shape does not" in refusal(*CONVERT, *network, *int8, "--input-shape", "1,8")
    assert "--inputs" in refusal(*CONVERT, *network[:2], *int8)
    assert "from an fp32 file" in refusal(*CONVERT, "--in-model", silero / "model.int8.onnx")
    assert "not an ONNX file" in refusal("quantize", silero / "model.xml")
    monkeypatch.setattr(library, "has_bf16", lambda: False)
    assert "lacks bf16" in refusal(*CONVERT, *network, "--precision", "bf16")
    present = metadata.distribution
    monkeypatch.setattr(metadata, "distribution", lambda n: present(n.replace("openvino", "no-")))
    assert "the openvino extra" in refusal(*CONVERT, *network)
    assert snapshot(tmp_path) == before


def test_an_operator_that_openvino_lacks_is_named(refusal, network, tmp_path):
    model = onnx.load(network[1])
    model.graph.node[-1].op_type, model.graph.node[-1].domain = "Unheard", "of"
    model.opset_import.append(onnx.helper.make_opsetid("of", 1))
    onnx.save(model, network[1])
    assert "Unheard" in refusal(*CONVERT, *network, code=1)


def test_no_telemetry(network, silero, recording, server, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    (attempts := tmp_path / "attempts").touch()
    # Each of these would turn OpenVINO's telemetry off by itself.
    for key in ("CI", "TF_BUILD", "JENKINS_URL", "OPENVINO_TELEMETRY_OPTOUT"):
        monkeypatch.delenv(key, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("ATTEMPTS", str(attempts))
    for command in (
        (*CONVERT, *network, "--precision", "int8"),
        ("vad", recording, "--model", silero / "model.sequence.xml"),
    ):
        done = in_new_process(*command, HOME=home)
        assert done.returncode == 0, done.stderr
    assert (attempts.read_text(), [*home.glob("intel")]) == ("", [])

    # The guard stops and records a child's attempt, here on the test's own server.
    child = [sys.executable, "-c", f"import urllib.request as r; r.urlopen({server.url!r})"]
    script = f"import subprocess; subprocess.run({child!r})"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"no_proxy": "*"}, check=True)
    assert (attempts.read_text(), server.requests) == ("socket.getaddrinfo\n", [])


@pytest.mark.slow
def test_the_manual(run_page, built, tmp_path):
    names = run_page("targets.md", built(V6))
    assert names["probability"].shape == (1, 1)
    assert (tmp_path / "build" / V6 / "model.int8.required_operators.config").exists()


@pytest.mark.slow
@needs_bf16
def test_pyannote_in_bf16_decides_alike_or_is_not_written(copy_of, speech):
    """It is near the limit on clear flips, and each kind of CPU rounds in its own way."""
    path = copy_of(PYANNOTE) / "model.sequence.onnx"
    try:
        [verdict] = voxport.convert("openvino", in_model=path, precision="bf16")
    except voxport.GateError as error:
        assert not [*path.parent.glob("*.bf16.*")]
        pytest.skip(str(error))
    ours, theirs = (open_model(file).outputs(speech) for file in (verdict.file, path))
    assert np.abs(ours - theirs).max() > 1e-3
    [again] = voxport.verify.verify(verdict.file)
    assert again.passed
    assert 0 < again.parity[0].flips <= 0.01
