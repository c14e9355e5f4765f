"""Whatever a file holds, each of our readers gives a result or one clear error."""

import contextlib
import json
import resource
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from hypothesis import example, given
from hypothesis import strategies as st

import voxport
from tests.metadata.test_formats import VERSION_1, rknn_bytes
from tests.support import V6
from voxport import InputError
from voxport.io import cmvn
from voxport.io.finding import find
from voxport.io.labels import read_rttm, read_uem
from voxport.metadata import manifest
from voxport.pipelines.diarization.end_to_end import PostProcessing

SAMPLES = np.random.default_rng(0).normal(0, 0.1, 2000)
READERS = {
    "a.rttm": (read_rttm, "SPEAKER a 1 6.69 0.43 <NA> <NA> ann <NA> <NA>\n" * 2),
    "a.uem": (read_uem, "a 1 0.0 30.0\nb 1 2 3\n"),
    "wav.scp": (
        lambda path: [(r.name, r.source, r.key(exact=False)) for r in find(path)],
        'one a.wav\ntwo "a.wav"\n',
    ),
    "a.jsonl": (
        lambda path: [(r.name, r.offset, r.duration, r.key(exact=False)) for r in find(path)],
        '{"audio_filepath": "a.wav", "offset": 0.5, "duration": 2, "uniq_id": "b"}\n',
    ),
    "am.mvn": (
        lambda path: cmvn.read_cmvn(path, 2).tolist(),
        cmvn.cmvn_text(np.array([[-8.5, -9], [0.1, 0.2]])),
    ),
    "config.yaml": (
        lambda path: voxport.features(SAMPLES, config=path).tolist(),
        "frontend: WavFrontend\nfrontend_conf:\n  fs: 16000\n  n_mels: 40\n  frame_length: 25\n"
        "  frame_shift: 10\n  lfr_m: 5\n  lfr_n: 1\n  snip_edges: false\n  cmvn_file: null\n"
        "normalize: utterance_mvn\nnormalize_conf:\n  norm_vars: true\n",
    ),
    "rules.yaml": (PostProcessing.read, "parameters:\n  onset: 0.64\n  pad_onset: 0.06\n"),
    "manifest.json": (lambda path: manifest.read(path.parent), json.dumps(VERSION_1)),
    "cmvn.ark": (
        lambda path: cmvn.read_cmvn(path, 2),
        b"\0BDM \4\2\0\0\0\4\3\0\0\0" + np.array([1, 2, 4, 5, 6, 0], "<f8").tobytes(),
    ),
    "a.rknn": (voxport.show, rknn_bytes(b"model_type=silero-vad-v4;h_shape=2,1,64;version=4")),
}
TOKENS = rb"""nan inf -1 0 1 9 1e400 1e-9 99999999999999999999 null true [ ] { } : " ' , & * ! # | -
    \u0000 \ud800 ~ / .. = ; ? 2001-99-99 !!set !!binary !!int !!timestamp <<""".split()
EDITS = st.lists(
    st.tuples(
        st.integers(0, 1200),
        st.sampled_from([0, 0, 1, 2, 3, 4, 5, 40]),
        st.sampled_from([*TOKENS, b"", b" ", b"\n", b"[" * 3000, b"9" * 5000])
        | st.binary(max_size=4),
    ),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    homes = {name: tmp_path_factory.mktemp("parsers") for name in READERS}
    for home in homes.values():
        (home / "a.wav").touch()

    def save(name, content):
        (path := homes[name] / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


@pytest.mark.parametrize("name", READERS)
@given(EDITS)
@example([(21, 4, b"!!bool 1")])
@example([(59, 0, b"1")])  # 140 mels
@example([(154, 4, b"9" * 300)])  # as the name of the CMVN file
def test_a_damaged_file_is_read_or_refused(saved, name, edits):
    read, clean = READERS[name]
    content = bytearray(saved(name, clean).read_bytes())
    for place, length, token in edits:
        place %= len(content) + 1
        content[place : place + length] = token
    with contextlib.suppress(InputError):
        read(saved(name, content))


@pytest.mark.parametrize("name", [*READERS][:7])
def test_as_people_save_them(saved, name):
    read, clean = READERS[name]
    wanted = read(saved(name, clean))
    for text in (
        "\ufeff" + clean.replace("\n", "\r\n"),
        "# 说明\n\n" + clean.replace("\n", "  \n\n"),
        clean.rstrip(),
    ):
        assert read(saved(name, text)) == wanted
    if name.endswith(".yaml"):
        with pytest.raises(InputError, match=r"line 1.*\\t"):
            read(saved(name, clean.replace(":\n", ":\t\n", 1).replace(": W", ":\tW")))
    else:
        assert read(saved(name, clean.replace(" ", "\t"))) == wanted
    with pytest.raises(InputError, match="UTF-8"):
        read(saved(name, clean.encode("utf-16")))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("a.rttm", "score {} {}"),
        ("wav.scp", "features {}"),
        ("a.jsonl", "features {}"),
        ("a.yaml", "features a.wav --config {}"),
        ("a.mvn", "features a.wav --cmvn {}"),
        ("a.onnx", "show {}"),
        ("a.onnx", "vad a.wav --model {}"),
        ("a.rknn", "show {}"),
        ("a.jit", f"export {V6} --checkpoint {{}}"),
        ("manifest.json", "list --out-dir ."),
        ("a.w64", "features {}"),
    ],
)
def test_a_file_past_its_limit_is_refused_in_little_memory(tmp_path, name, command):
    if name == "a.w64":
        soundfile.write(tmp_path / name, SAMPLES, 16_000)
    with (tmp_path / name).open("r+b" if name == "a.w64" else "wb") as file:
        file.truncate(size := 3_000_000_000)  # sparse, so it takes no disk
        if name == "a.w64":
            file.seek(file.read(200).index(b"data") + 16)
            file.write((size - 80).to_bytes(8, "little"))
    done = subprocess.run(
        [sys.executable, "-m", "voxport", *command.replace("{}", name).split()],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (600_000_000,) * 2),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 2, done.stderr
    assert done.stderr.endswith(("MB, the limit.\n", "longer than 24 hours. Split it first.\n"))
