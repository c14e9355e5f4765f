"""Our files in onnxruntime-web's WebAssembly build, under Node."""

import base64
import json
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support import PYANNOTE, ROOT, V4, V6, scale_weight, unavailable
from voxport.build.opening import describe_file, open_model
from voxport.build.references import References
from voxport.runtime.runner import FunctionRunner

pytestmark = pytest.mark.slow
INSTALLED = ROOT / ".venv/web"
FILES = [
    (V4, "model.onnx"),
    (V4, "model.sequence.int8.onnx"),
    (V6, "model.onnx"),
    (V6, "model.int8.onnx"),
    (PYANNOTE, "model.sequence.onnx"),
    (PYANNOTE, "model.sequence.int8.onnx"),
]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """The command that runs one of the scripts, from a folder in which it finds the package."""
    program = shutil.which("node", path=INSTALLED / "node/bin") or shutil.which("node")
    if not (program and (INSTALLED / "node_modules/onnxruntime-web").is_dir()):
        unavailable("`make test-slow` installs Node and onnxruntime-web")
    home = tmp_path_factory.mktemp("web")
    (home / "node_modules").symlink_to(INSTALLED / "node_modules")
    for script in (*Path(__file__).parent.glob("*.mjs"), ROOT / "examples/silero_stream.mjs"):
        shutil.copy(script, home)
    return lambda script, *arguments: [program, home / script, *arguments]


@contextmanager
def in_web(node, path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(node("serve.mjs", path), **pipes) as process:

        def run(inputs):
            tensors = [
                {
                    "type": x.dtype.name,
                    "dims": x.shape,
                    "data": base64.b64encode(x.tobytes()).decode(),
                }
                for x in inputs
            ]
            print(json.dumps(tensors), file=process.stdin, flush=True)
            return [
                np.frombuffer(base64.b64decode(t["data"]), t["type"]).reshape(t["dims"])
                for t in json.loads(process.stdout.readline())
            ]

        model = open_model(path)
        yield replace(model, runner=FunctionRunner(model.runner.signature, run))


def verdict_in_web(node, path):
    file = describe_file(path)
    reference = References().of(path, file)
    with in_web(node, path) as model:
        corpora = reference.corpora(model, [])
        return reference.gate.check(path, model, file.precision, corpora)


@pytest.mark.parametrize(("model", "name"), FILES)
def test_each_file_passes_the_gate(node, built, model, name):
    verdict = verdict_in_web(node, built(model) / name)
    assert verdict.problems == []
    assert verdict.parity[0].frames > 6000


def test_a_wrong_file_fails_there_too(node, copy_of):
    scale_weight(path := copy_of(V6) / "model.sequence.onnx", "head.weight", 1.01)
    assert "is off by up to" in verdict_in_web(node, path).problems[0]


@pytest.mark.parametrize("name", ["model.onnx", "model.ort"])
def test_the_example_streams_what_upstream_gives(node, cli, copy_of, speech, tmp_path, name):
    path = copy_of(V6) / name
    if not path.exists():
        cli("convert", "ort", "--in-model", path.with_suffix(".onnx"))
    samples = speech[: len(speech) // 512 * 512]
    samples.tofile(raw := tmp_path / "speech.raw")
    found = json.loads(subprocess.check_output(node("stream.mjs", path, raw), timeout=120))
    wanted = References().of(path, describe_file(path)).as_model().outputs(samples)
    np.testing.assert_allclose(found, wanted[:, 0], atol=2e-4)
