import re
import shlex

from tests.support import PYANNOTE


def test_the_kit_of_two_models_diarizes(cli, campplus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [campplus.parent / PYANNOTE / "model.int8.onnx", campplus / "model.onnx"]
    assert cli("board-kit", *files).out == "pipeline.kit\n"
    monkeypatch.chdir("pipeline.kit")
    lines = re.findall(
        r"^\.venv/bin/voxport (.*)", (tmp_path / "pipeline.kit/README.md").read_text(), re.M
    )
    printed = {words[0]: cli(*words).out for words in map(shlex.split, lines)}
    assert list(printed) == ["verify", "vad", "diarize", "embed"]
    assert len({line.split()[7] for line in printed["diarize"].splitlines()}) == 2
