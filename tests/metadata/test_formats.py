import contextlib
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from voxport import InputError
from voxport.converters.rknn import container
from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.metadata import card, manifest

TEXT = st.text(st.characters(exclude_characters=";=\0", codec="utf-8"), max_size=20)
# A manifest as format version 1 writes it. Every later release must open this one whole.
VERSION_1 = {
    "format_version": 1,
    "model": "silero-vad-v4",
    "source": {
        "sha256": "ab", "credit": {"author": "A", "licence": "MIT", "copyright": "C"},
        "url": "u", "path": "p", "hub_id": "a/b", "revision": "r", "note": "n",
    },
    "tools": {"voxport": "0.1.0"},
    "files": {
        "model.rk3588.rknn": {
            "sha256": "cd", "size": 1, "precision": "fp16", "fingerprint": "ef",
            "made_from": "model.onnx", "layers": {"lstm.0": "int8 weights"},
            "parity": [{
                "corpus": "quick", "frames": 800, "max_error": 0.5, "mean_error": 0.25,
                "flips": 0.01, "clear_flips": 0.0, "speech_lost": 0.01, "speech_gained": 0.0,
                "worst_file": "a.wav", "worst_time": 1.5,
            }],
            "compilation": {
                "platform": "rk3588", "toolkit_version": "2.5.0", "npu_operators": {"Conv": 1},
                "cpu_operators": {"Log": 1}, "file_bytes": 1, "weight_bytes": 2,
                "internal_bytes": 3, "int8_weight_share": 0.0,
            },
        }
    },
}  # fmt: skip


def rknn_bytes(string):
    body = b"\xff" * 9 + len(string).to_bytes(4, "little") + string + b"\0" * 5
    tensor = {"url": "x", "size": [1, 2], "dtype": {"qnt_type": ""}}
    trailer = json.dumps(
        {"input_num": 1, "norm_tensor": [tensor], "target_platform": ["rk3588"], "version": "2.5.0"}
    ).encode()
    header = (b"RKNN".ljust(16, b"\0") + len(body).to_bytes(8, "little")).ljust(64, b"\0")
    return header + body + len(trailer).to_bytes(8, "little") + trailer


def test_a_version_1_manifest_opens_whole(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(VERSION_1))
    assert json.loads(manifest.as_json(manifest.read(tmp_path))) == VERSION_1


def test_outside_text_stays_text_in_the_card():
    stored = msgspec.convert(VERSION_1, manifest.Manifest)
    credit = manifest.Credit(author="<img src=x>\n# [a](b)")
    changed = msgspec.structs.replace(
        stored, source=manifest.Source(sha256="ab", credit=credit, path="/home/me/w.ckpt")
    )
    assert r"weights: \<img src=x\> \# \[a\](b)" in card.model_card(changed, str)
    assert "/home/me" not in card.model_card(changed, str)


def test_the_licence_of_local_weights_cites_no_model_page():
    source = manifest.Source(sha256="ab", credit=manifest.Credit("Ann", "Apache-2.0"))
    assert card.licence_text(source) == (
        "These weights are by Ann, and their licence is Apache-2.0.\n"
        "They come from a local checkpoint.\n"
    )


@given(st.dictionaries(TEXT, TEXT, max_size=5))
def test_metadata_survives_the_custom_string(extra):
    metadata = {**extra, "exported_by": "voxport"}
    string = container.custom_string(metadata)
    assert all(field.count("=") == 1 for field in string.split(";"))
    assert container.describe(rknn_bytes(string.encode())).metadata == metadata


def test_the_custom_string_holds_1023_bytes():
    longest = {"model_type": "x" * 1012}
    assert (
        container.describe(rknn_bytes(container.custom_string(longest).encode())).metadata
        == longest
    )
    with pytest.raises(InputError, match="1,024 bytes"):
        container.custom_string({"model_type": "x" * 1013})


@given(st.data())
def test_a_damaged_container_is_read_or_refused(data):
    content = bytearray(rknn_bytes(b"model_type=a"))
    with pytest.raises(ValueError, match=r"RKNN|cut short"):
        container.describe(bytes(content[: data.draw(st.integers(0, len(content) - 1))]))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(ValueError):
        assert container.describe(bytes(content)).size == len(content)


@pytest.mark.parametrize(
    "change",
    [{"num_classes": "8"}, {"window_size": "ten"}, {"window_shift": "0"}, {"num_speakers": "99"}],
)
def test_metadata_that_makes_no_sense_is_refused(change):
    stock = PyanNetContract().metadata()
    assert PyanNetContract.from_metadata(stock) == PyanNetContract()
    with pytest.raises(InputError, match=next(iter(change))):
        PyanNetContract.from_metadata(stock | change)
