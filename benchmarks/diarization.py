"""`voxport diarize` beside sherpa-onnx, senko and pyannote: errors, speed, and long recordings."""

import sys
import tempfile
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import voxport
from benchmarks import peer_scripts, pytorch_peers, senko_peer, shared
from benchmarks.labelled import Labelled, joined, labelled
from benchmarks.shared import RATE
from voxport.io.labels import read_rttm
from voxport.spans import Segment
from voxport.verify import scoring
from voxport.verify.recordings import built_in_recording

FOLDERS = {"model": "build/pyannote-segmentation-3.0", "embedding": "build/campplus"}
SHERPA_THRESHOLDS = (0.7, 0.8, 0.9)  # beside its default of 0.5
ERRORS = ["", "DER", "Confusion", "Right count", "DER of the calls"]


def files(name):
    return {option: f"{folder}/{name}" for option, folder in FOLDERS.items()}


FILES = {"fp32": files("model.onnx"), "int8": files("model.int8.onnx")}
FILES["int8 CAM++"] = FILES["int8"] | {"model": FILES["fp32"]["model"]}


def add_openvino(weights):
    """Its fastest files, where the CPU has bf16."""
    convert = partial(voxport.convert, "openvino", precision="bf16")
    try:
        convert(in_model=FILES["fp32"]["model"])
        convert(in_model=FILES["fp32"]["embedding"], checkpoint=weights)
    except voxport.VoxportError as error:
        print(f"\nOpenVINO is left out: {error}")
    else:
        FILES["OpenVINO bf16"] = files("model.bf16.xml")


def ours(samples, **options):
    return voxport.diarize(samples, **FILES["fp32"] | options)


def errors(diarize, recordings):
    """`diarize` takes a labelled recording."""
    found = [diarize(recording) for recording in recordings]
    scores = [*map(Labelled.score, recordings, found, strict=True)]
    right = sum(
        len({turn[2] for turn in turns}) == recording.speakers
        for recording, turns in zip(recordings, found, strict=True)
    )
    total, calls = scoring.total(scores), [s for s in scores if s.recording.startswith("call")]
    rates = total.der, total.confusion / total.speaker_time
    on_calls = f"{scoring.total(calls).der:.1%}" if calls else ""
    return [*(f"{rate:.1%}" for rate in rates), f"{right} of {len(recordings)}", on_calls]


def own_systems():
    return {
        **{f"voxport, {key}": lambda r, f=f: ours(r.samples, **f) for key, f in FILES.items()},
        "voxport, given the count": lambda r: ours(r.samples, num_speakers=r.speakers),
        "voxport, cascade": lambda r: voxport.diarize(r.samples, pipeline="cascade"),
    }


def peers(plain, thresholds=()):
    found = {"sherpa-onnx": peer_scripts.sherpa_diarizer(*plain)}
    for t in thresholds:
        found[f"sherpa-onnx, threshold {t}"] = peer_scripts.sherpa_diarizer(*plain, threshold=t)
    found["senko"] = senko_peer.start_diarizer()
    return {name: lambda r, f=f: f(r.samples) for name, f in found.items()}


def changes():
    """What is done to a recording on its way, and should not change the result."""

    def resampled(recording):
        samples = soxr.resample(recording.samples, RATE, 44_100).clip(-1, 1)
        return ours(np.rint(samples * 32_767).astype(np.int16), sample_rate=44_100)

    def shifted(recording, seconds):
        samples = np.pad(recording.samples, (max(seconds, 0) * RATE, 0))
        turns = ours(samples[max(-seconds, 0) * RATE :])
        return [(max(a - seconds, 0), b - seconds, who) for a, b, who in turns if b > seconds]

    return {
        "6 dB louder": lambda r: ours(r.samples * 2),
        "6 dB quieter": lambda r: ours(r.samples / 2),
        "Resampled to 44.1 kHz, 16 bits": resampled,
        "A second of silence first": partial(shifted, seconds=1),
        "The first second cut off": partial(shifted, seconds=-1),
    }


def accuracy(systems, recordings):
    return ([name, *errors(diarize, recordings)] for name, diarize in systems.items())


def on_clips(systems, clips):
    for name, diarize in systems.items():
        yield [name, f"{scoring.total(c.score(diarize(c), collar=0) for c in clips).der:.1%}"]


def speed(recordings, plain, folder):
    """Whole commands, on one thread but for the last."""
    path, script = folder / "speed.wav", [sys.executable, peer_scripts.__file__]
    command = [*shared.VOXPORT, "diarize", path, "--threads"]
    commands = {
        "sherpa-onnx": [*script, "sherpa_diarize", path, *plain],
        "senko": senko_peer.build_command(path),
    }
    for name, own in FILES.items():
        commands[f"voxport, {name}"] = [*command, 1, *(f"--{k}={v}" for k, v in own.items())]
    commands["voxport, with its default threads"] = command[:-1]
    runs = {name: partial(shared.run, words) for name, words in commands.items()}
    times = []
    for seconds, peers_rounds in ((30, 3), (900, 1)):
        soundfile.write(path, np.resize(joined(recordings).samples, seconds * RATE), RATE)
        own = {name: run for name, run in runs.items() if name.startswith("voxport")}
        others = {name: run for name, run in runs.items() if name not in own}
        times.append(shared.in_turns(others, peers_rounds) | shared.in_turns(own, 3))
    for name in commands:
        yield [name, *(f"{t[name]:.1f} s, {t['sherpa-onnx'] / t[name]:.1f}x" for t in times)]


def scale(clips, folder):
    """The clips in ever new orders, so that their speakers recur all through."""
    random = np.random.default_rng(0)
    for hours in (1, 4):
        count = round(hours * 3600 * RATE / np.mean([len(clip.samples) for clip in clips]))
        sizes = random.integers(RATE, size=count)
        gap = [Labelled("", np.zeros(size, np.float32), []) for size in sizes]
        rounds = (random.permutation(len(clips)) for _ in range(0, count, len(clips)))
        chosen = [clips[index] for order in rounds for index in order][:count]
        _, samples, truth = joined(
            [part for pair in zip(chosen, gap, strict=True) for part in pair]
        )
        soundfile.write(file := folder / f"{hours}.wav", samples[: hours * 3600 * RATE], RATE)
        start = time.perf_counter()
        words = ["diarize", file, "--out-dir", folder, "--embedding", FILES["fp32"]["embedding"]]
        memory = shared.peak_megabytes([*shared.VOXPORT, *words])
        seconds = time.perf_counter() - start
        [found] = read_rttm(file.with_suffix(".rttm")).values()
        whole = scoring.score_one("", truth, found, [Segment(0, hours * 3600)])
        ends = (_main_labels(truth, found, at, at + 900) for at in (0, hours * 3600 - 900))
        first, last = ends
        both = first.keys() & last.keys()
        kept = f"{sum(first[name] == last[name] for name in both)} of {len(both)}"
        labels = str(len({turn.speaker for turn in found}))
        yield [
            f"{hours} h",
            f"{seconds:.0f} s",
            f"{memory:.0f} MB",
            f"{whole.der:.1%}",
            labels,
            kept,
        ]


def _main_labels(truth, found, start, end):
    """For each speaker with 20 s of speech between these times, the label that most of it has."""
    shares = defaultdict(Counter)
    for real in (turn for turn in truth if start <= turn.start < end):
        for turn in found:
            if (both := min(real.end, turn.end) - max(real.start, turn.start)) > 0:
                shares[real.speaker][turn.speaker] += both
    return {name: c.most_common(1)[0][0] for name, c in shares.items() if c.total() >= 20}


if __name__ == "__main__":
    given = shared.options(__doc__)
    weights = shared.exported("campplus", given).weights
    add_openvino(weights)
    clips = labelled(given.audio or built_in_recording())
    conversations = labelled(given.conversations) if given.conversations else clips
    with tempfile.TemporaryDirectory() as scratch:
        plain = pytorch_peers.plain_exports(weights, Path(scratch))
        systems = peers(plain, SHERPA_THRESHOLDS) | own_systems()
        shared.table("Conversations", ERRORS, accuracy(systems, conversations))
        shared.table("Stability", ERRORS, accuracy(changes(), conversations))
        pyannote = pytorch_peers.pyannote_diarizer(weights)
        systems = peers(plain) | {"pyannote": lambda r: pyannote(r.samples)} | own_systems()
        shared.table("Clips", ["", "DER"], on_clips(systems, clips))
        columns = ["", "30 seconds", "15 minutes"]
        shared.table("Speed", columns, speed(conversations, plain, Path(scratch)))
        columns = ["", "Time", "Memory", "DER", "Labels", "Same label in the first and last 15 min"]
        shared.table("Long recordings", columns, scale(clips, Path(scratch)))
