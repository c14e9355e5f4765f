"""The commands that people run on corpora, on a 3 s clip, an hour and a thousand files."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import voxport
from benchmarks import shared
from benchmarks.shared import RATE
from voxport.io.finding import find

COMMANDS = [
    ("vad", {}),
    ("vad", {"model": "fsmn-vad"}),
    ("features", {}),
    ("embed", {}),
    ("diarize", {"channel": "each"}),
    ("diarize", {"channel": "each", "transcript": "DIR", "format": "vtt"}),
    ("diarize", {}),
]
FP32, INT8 = (f"build/silero-vad-v6/model.sequence{end}" for end in (".onnx", ".int8.onnx"))
_WORD_SECONDS, _CUE_SECONDS = 0.3, 3


def inputs(given, folder, channels):
    """At other speeds and levels than any setting was chosen on."""
    random, speech = np.random.default_rng(0), shared.speech(given, 300)
    voices = [soxr.resample(speech, RATE, RATE * factor) for factor in (0.93, 1.07)]

    def excerpt(seconds):
        voice = voices[random.integers(len(voices))]
        starts = random.integers(len(voice) - seconds * RATE, size=channels)
        return np.stack([voice[at:][: seconds * RATE] for at in starts], 1) * random.uniform(0.3, 1)

    folder.mkdir()
    paths = {name: folder / f"{name}.wav" for name in ("3 s", "1 h")}
    soundfile.write(paths["3 s"], excerpt(3), RATE)
    soundfile.write(paths["1 h"], np.concatenate([excerpt(60) for _ in range(60)]), RATE)
    (many := folder / "many").mkdir()
    for index in range(1000):
        soundfile.write(many / f"{index}.flac", excerpt(3), RATE)
    return paths | {"1,000 files of 3 s": many}


def transcripts(paths, folder):
    """Whisper's JSON for each recording, with the times of its words."""
    folder.mkdir()
    for file in find([*paths.values()]):
        segments = []
        for start in range(0, round(soundfile.info(file.source).duration), _CUE_SECONDS):
            times = np.arange(start, start + _CUE_SECONDS - _WORD_SECONDS / 2, _WORD_SECONDS)
            words = [{"word": " word", "start": at, "end": at + _WORD_SECONDS} for at in times]
            span = {"start": start, "end": start + _CUE_SECONDS}
            segments.append(span | {"text": " word" * len(words), "words": words})
        (folder / f"{file.source.stem}.json").write_text(json.dumps({"segments": segments}))
    return folder


def cell(label, words, call, reset=lambda: None, rounds=None):
    """The command's time, the Python call's, and for an hour the command's peak memory.
    `reset` removes the results before each run, which would otherwise find them finished."""
    memory = []

    def command():
        reset()
        memory.append(shared.peak_megabytes([*shared.VOXPORT, *words]))

    def function():
        reset()
        call()

    rounds = rounds or (5 if label == "3 s" else 1)
    t = shared.in_turns({"call": function, "command": command}, rounds)  # its files stay
    text = f"{t['command']:.3g} s ({t['call']:.2g} s)"
    return f"{text}, {max(memory):,.0f} MB" if label == "1 h" else text


def rows(given, folder):
    mono, stereo = (inputs(given, folder / f"{channels}", channels) for channels in (1, 2))
    texts = transcripts(stereo, folder / "transcripts")
    for name, shown in COMMANDS:
        paths = stereo if "channel" in shown else mono
        options = {key: texts if key == "transcript" else value for key, value in shown.items()}
        title, words = ([name, *(f"--{k}={v}" for k, v in o.items())] for o in (shown, options))
        (call := partial(getattr(voxport, name), **options))(paths["3 s"])
        cells = []
        for label, path in paths.items():
            out = folder / f"{path.stem}-out"
            reset = partial(shutil.rmtree, out, ignore_errors=True)
            reset()  # the last command's, untimed
            cells.append(cell(label, [*words, path, "--out-dir", out], partial(call, path), reset))
        yield [f"`{' '.join(title)}`", *cells]
    # What diarize has just written, against itself.
    pairs = {label: [folder / f"{path.stem}-out"] * 2 for label, path in mono.items()}
    cells = [cell(k, ["score", *v], partial(voxport.score, *v)) for k, v in pairs.items()]
    yield ["`score`", *cells]
    cells = []
    for label, path in mono.items():
        call = partial(voxport.verify.verify, INT8, against=FP32, audio=path)
        cells.append(cell(label, ["verify", INT8, "--against", FP32, "--audio", path], call))
    yield ["`verify --against FILE --audio`", *cells]


if __name__ == "__main__":
    given = shared.options(__doc__)
    for model in ("campplus", "fsmn-vad"):
        shared.exported(model, given)
    with tempfile.TemporaryDirectory() as scratch:
        columns = ["", "3 s", "1 h", "1,000 files of 3 s"]
        shared.table("Width", columns, rows(given, Path(scratch)))
