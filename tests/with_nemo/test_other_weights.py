"""Someone else's export names no checkpoint, so only its tensors tell which it came from."""

import pytest

from tests.wrong_files import assert_tells_other_weights


@pytest.mark.parametrize(
    "name", ["by-frame", "by-window", "titanet", "sortformer", "sortformer-streaming"]
)
def test_other_weights_are_told_from_a_fault(cli, trained, tmp_path, name):
    folder = trained(name)[1]
    assert_tells_other_weights(cli, folder / "model.onnx", folder.with_suffix(".nemo"), tmp_path)
