"""`features` and `vad --model fsmn-vad` beside FunASR and funasr-onnx, on one thread."""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import funasr_onnx
import soundfile
import torch
from funasr import AutoModel
from funasr.frontends.wav_frontend import WavFrontend
from threadpoolctl import threadpool_limits

import voxport
from benchmarks import shared
from voxport.frontends.fbank import FbankConfig, FbankStream

LENGTHS = {"3 s": (3, 101), "30 s": (30, 31), "10 min": (600, 3)}


class FunasrOnnx(funasr_onnx.Fsmn_vad):
    def extract_feat(self, waveforms):
        """Its caller takes the one length for a number, which today's NumPy refuses."""
        features, [length] = super().extract_feat(waveforms)
        return features, length


def features(given):
    for label, stacking in (("fbank", {}), ("7 stacked every 6", {"lfr_m": 7, "lfr_n": 6})):
        theirs, settings = WavFrontend(dither=0.0, **stacking), FbankConfig(**stacking)
        for name, (seconds, rounds) in LENGTHS.items():
            samples = shared.speech(given, seconds)
            peer, cells = partial(theirs, torch.tensor(samples)[None], [len(samples)]), []
            for ours in (partial(voxport.features, **stacking), partial(_front_end, settings)):
                t = shared.in_turns({"theirs": peer, "ours": partial(ours, samples)}, rounds)
                cells.append(f"{', '.join(_milliseconds(t))}: {t['theirs'] / t['ours']:.1f}x")
            yield [f"{label}, {name}", *cells]


def _front_end(settings, samples):
    """Without the checks of options and samples, which WavFrontend does not make either."""
    return FbankStream(settings).whole(samples)


def vad(given, scratch):
    source = shared.exported("fsmn-vad", given).weights.parent
    folder = str(shutil.copytree(source, scratch / "model", copy_function=shutil.copyfile))
    Path(folder).chmod(0o755)
    options = {"model": folder, "disable_update": True, "disable_pbar": True, "ncpu": 1}
    # FunASR's export is written for what used to be PyTorch's default exporter.
    with mock.patch("torch.onnx.export", partial(torch.onnx.export, dynamo=False)):
        AutoModel(**options, device="cpu").export(type="onnx", quantize=False)
    peers = {
        "funasr": AutoModel(**options, device="cpu").generate,
        "onnx": FunasrOnnx(folder, intra_op_num_threads=1),
    }
    for name, (seconds, rounds) in LENGTHS.items():
        soundfile.write(file := str(scratch / "a.wav"), shared.speech(given, seconds), shared.RATE)
        calls = peers | {"ours": partial(voxport.vad, model="fsmn-vad")}
        t = shared.in_turns({key: partial(call, file) for key, call in calls.items()}, rounds)
        yield [name, *_milliseconds(t), f"{min(t['funasr'], t['onnx']) / t['ours']:.1f}x"]


def _milliseconds(times):
    return [f"{seconds * 1000:,.1f} ms" for seconds in times.values()]


if __name__ == "__main__":
    arguments = shared.options(__doc__)
    torch.set_num_threads(1)
    with threadpool_limits(1), tempfile.TemporaryDirectory() as temporary:
        columns = ["", "WavFrontend, `voxport.features`", "WavFrontend, our front end alone"]
        shared.table("features", columns, features(arguments))
        columns = ["", "funasr", "funasr-onnx", "voxport", "Against the faster"]
        shared.table("fsmn-vad", columns, vad(arguments, Path(temporary)))
