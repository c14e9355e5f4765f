"""examples/wav2vec2.py on its real weights, beside onnxruntime's own quantizer."""

import runpy
from pathlib import Path

import pytest
from onnxruntime.quantization import quant_pre_process, quantize_dynamic

from tests.support import ROOT, manifest_of, unavailable

EXAMPLE = ROOT / "examples/wav2vec2.py"


@pytest.mark.slow
def test_our_int8_file_passes_the_gate_and_the_default_one_fails(cli, tmp_path, monkeypatch):
    try:
        runpy.run_path(str(EXAMPLE))["RECIPE"].weights()
    except OSError as error:
        unavailable(f"the hub does not give wav2vec2: {error}")
    monkeypatch.chdir(tmp_path)
    cli("export", "--recipe", EXAMPLE)
    cli("quantize", "--recipe", EXAMPLE)
    files = manifest_of(Path("build/wav2vec2"))["files"]
    ours = files["model.int8.onnx"]
    assert ours["size"] < files["model.onnx"]["size"] / 2
    assert ours["parity"][0]["flips"] <= 0.01
    assert "finer int8 arithmetic" in ours["layers"].values()

    # Without this step, onnxruntime's quantizer stops at the weight norm.
    quant_pre_process("build/wav2vec2/model.onnx", "folded.onnx", skip_symbolic_shape=True)
    quantize_dynamic("folded.onnx", "default.onnx")
    printed = cli("verify", "default.onnx", "--recipe", EXAMPLE, code=1)
    assert "of frame decisions (limit 1%)" in printed.out + printed.err
