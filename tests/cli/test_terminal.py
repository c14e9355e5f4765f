import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support import V6, imports_of
from tests.terminal import on_terminal
from voxport.chatter import silenced
from voxport.exporters import RECIPES
from voxport.metadata.parity import Failure, Finding, Parity
from voxport.verify import report
from voxport.verify.page import page
from voxport.verify.verdict import Accuracy, Verdict

LONG = "a-long-name-" * 8
WIDEST = Parity(
    corpus=f"{LONG}, step by step",
    frames=2_700_000,
    max_error=0.91,
    mean_error=0.0123,
    flips=1.0,
    clear_flips=0.98765,
    speech_lost=0.5,
    speech_gained=0.5,
    worst_file=LONG,
    worst_time=1.0,
)
EMBEDDING = Parity(
    corpus="built-in",
    frames=159,
    max_error=0.002,
    mean_error=0.001,
    flips=0,
    clear_flips=0,
    speech_lost=0,
    speech_gained=0,
    worst_file="a.wav",
    worst_time=1.0,
    min_cosine=0.998,
)
# The command line, with no wait before a bar appears.
IMPATIENT = (
    "import voxport.progress as p; p._PATIENCE_SECONDS = 0; import voxport.cli as c; c.main()"
)


def fitting(*arguments, **options):
    lines = on_terminal(*arguments, **options)
    # A command to copy stays on one line, or it could not be pasted.
    wrapped = [line for line in lines if not line.lstrip().startswith("Run: ")]
    assert 0 < max(map(len, wrapped)) <= 80, "\n".join(lines)
    return "\n".join(lines)


def test_the_widest_verdicts_fit_with_whole_figures():
    script = (
        "from tests.cli.test_terminal import report, widest_verdicts\n"
        "report.print_verdicts(widest_verdicts())"
    )
    words = fitting(program=["-c", script]).split()
    figures = {"2,700,000", "9.1e-01", "1.2e-02", "100.00%", "98.77%", "0.998000", "4.2e-03"}
    assert figures | {"(recorded)", "+1.00", "Conv[bold]"} <= {*words}


def widest_verdicts():
    return [
        Verdict(
            file=Path(LONG, "model.onnx"),
            precision="int8",
            parity=[WIDEST],
            failures=[Failure("flips", "flips", WIDEST.corpus)],
            accuracy=[Accuracy("detection error", 1000, 0.11, 0.12)],
            findings=[Finding(LONG, "Conv[bold]", "mostly from rounding " * 5, 0.0042)],
        ),
        Verdict(file=Path("b.rknn"), precision="fp16", parity=[EMBEDDING], recorded=True),
    ]


def test_a_cosine_has_its_own_column(capsys):
    verdicts = [Verdict(file=Path("a.onnx"), precision="int8", parity=[EMBEDDING])]
    report.print_verdicts(verdicts)
    for text in (capsys.readouterr().out, report.markdown(verdicts), page([(verdicts[0], None)])):
        assert "min cosine" in text
        assert "0.998000" in text
        assert "max error" not in text


def test_list_fits_one_screen():
    text = fitting("list")
    assert len(text.splitlines()) < 24
    assert {*RECIPES} <= {*text.split()}


def test_doctor_show_and_bench_fit(built):
    assert "onnxruntime" in fitting("doctor")
    file = built(V6) / "model.sequence.int8.onnx"
    assert "int8 weights" in fitting("show", file)
    text = fitting("bench", file, "--seconds", 1, "--rounds", 1, "--threads", 1)
    assert re.search(r"1\.00x.*\d KB +\d\.\de-\d\d", text, re.S)


def test_score_fits(tmp_path):
    for name, start in (("a", 0), ("b", 5)):
        line = f"SPEAKER {LONG} 1 {start} 4 <NA> <NA> x <NA> <NA>\n"
        (tmp_path / f"{name}.rttm").write_text(line)
    total = fitting("score", tmp_path / "a.rttm", tmp_path / "b.rttm").splitlines()[-1]
    assert total.split()[:4] == ["total", "200.00%", "100.00%", "100.00%"]


@pytest.mark.parametrize("command", ["verify", "quantize"])
def test_the_gate_shows_progress(built, tmp_path, command):
    file = shutil.copy(built(V6) / "model.sequence.onnx", tmp_path)
    text = "\n".join(on_terminal(command, file, streams=["stderr"]))
    assert re.search(r"Comparing on built-in.* \d+/\d+ clips", text)


@pytest.mark.parametrize("command", ["vad", "features"])
def test_a_long_recording_shows_progress(built, speech, tmp_path, command):
    soundfile.write(audio := tmp_path / "[red]a.wav", np.tile(speech, 2), 16_000)
    options = ["--model", built(V6)] if command == "vad" else ["--out-dir", tmp_path]
    text = fitting(command, audio, *options, streams=["stderr"], program=["-c", IMPATIENT])
    assert re.search(r"red.*60/60 s", text)


@pytest.mark.parametrize("format", ["rttm", "json"])
def test_results_never_share_a_line_with_a_bar(cli, built, recording, format):
    command = ["vad", recording, recording.with_stem("dev00"), "--model", built(V6)]
    lines = on_terminal(*command, "--format", format, streams=["stdout", "stderr"])
    assert any("2/2" in line for line in lines)
    results = [line for line in lines if line and not re.search(r" \d:\d\d:\d\d$", line)]
    assert results == cli(*command, "--format", format).out.splitlines()


def test_the_python_api_shows_no_progress(built, recording):
    script = (
        "import sys, voxport, voxport.progress; voxport.progress._PATIENCE_SECONDS = 0\n"
        "voxport.vad([sys.argv[1], sys.argv[2]], model=sys.argv[3])"
    )
    arguments = recording, recording.with_stem("dev00"), built(V6)
    assert on_terminal(*arguments, streams=["stderr"], program=["-c", script]) == []


def test_vad_in_a_pipe_does_not_load_rich(built, recording):
    assert "rich" not in imports_of("vad", recording, "--model", built(V6))


def test_export_and_quantize_give_every_figure_as_json(cli, copy_of):
    folder = copy_of(V6)
    for command in (["export", V6, "--out-dir", folder.parent], ["quantize", folder]):
        found = json.loads(cli(*command, "--json").out)
        assert found["passed"]
        assert {"worst_file", "speech_lost"} <= {*found["files"][0]["parity"][0]}
    failed = cli("quantize", folder / "model.int8.onnx", "--json", code=2)
    assert json.loads(failed.out) == {"passed": False, "files": []}


def test_silence_covers_native_code_and_ends_with_an_error(capfd):
    @silenced()
    def chatty():
        print("python", file=sys.stderr)
        os.write(1, b"native")
        os.write(2, b"native")
        raise KeyError

    with pytest.raises(KeyError):
        chatty()
    os.write(2, b"ours")
    assert capfd.readouterr() == ("", "ours")
