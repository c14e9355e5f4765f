"""Each of NeMo's models in OpenVINO and in ORT format."""

import pytest

from tests.support import assert_converts


@pytest.mark.parametrize(
    "name", ["by-frame", "by-window", "titanet", "sortformer", "sortformer-streaming"]
)
@pytest.mark.parametrize("target", ["openvino", "ort"])
def test_it_converts(trained, tmp_path, name, target):
    folder = trained(name)[1]
    assert_converts(folder / "model.onnx", target, tmp_path, folder.with_suffix(".nemo"))
