"""Plain exports for sherpa-onnx, and pyannote's own pipeline, all from the same weights as ours."""

import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
from funasr.models.campplus.model import CAMPPlus
from pyannote.audio.pipelines import speaker_diarization
from torchaudio.compliance import kaldi

from voxport.exporters.campplus.contract import CamPlus
from voxport.exporters.pyannote import SEGMENTATION
from voxport.exporters.pyannote.contract import PyanNetContract
from voxport.exporters.pyannote.reference import pyannet
from voxport.metadata.onnx_file import with_metadata

PYANNOTE_3_1_THRESHOLD = 0.7045654963945799


def campplus(checkpoint: Path) -> torch.nn.Module:
    model = CAMPPlus().eval()
    model.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
    return model


def plain_exports(checkpoint: Path, folder: Path) -> tuple[Path, Path]:
    """The hub's segmentation file and a trace of CAM++, each with sherpa-onnx's metadata."""
    files = folder / "segmentation.onnx", folder / "embedding.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            campplus(checkpoint),
            torch.randn(1, 345, 80),
            files[1],
            dynamo=False,
            opset_version=13,
            input_names=["x"],
            dynamic_axes={"x": {0: "N", 1: "T"}},
        )
    sources = SEGMENTATION.source.locate(), files[1]
    for source, file, contract in zip(sources, files, (PyanNetContract(), CamPlus()), strict=True):
        onnx.save(with_metadata(onnx.load(source), contract.metadata()), file)
    return files


class _Embedder:
    """CAM++ behind pyannote's interface. A mask picks frames, as in its own WeSpeaker wrapper."""

    sample_rate, dimension, metric, min_num_samples = 16_000, 192, "cosine", 1600

    def __init__(self, checkpoint: Path) -> None:
        self._model = campplus(checkpoint)

    @torch.no_grad()
    def __call__(self, waveforms, masks):
        embeddings = np.full((len(waveforms), self.dimension), np.nan)
        for row, (waveform, mask) in enumerate(zip(waveforms, masks, strict=True)):
            features = kaldi.fbank(waveform, num_mel_bins=80)
            chosen = features[
                torch.nn.functional.interpolate(mask[None, None], len(features))[0, 0] > 0.5
            ]
            if len(chosen) >= 8:
                embeddings[row] = self._model((chosen - chosen.mean(0))[None])[0]
        return embeddings


def pyannote_diarizer(checkpoint: Path):
    """pyannote's 3.1 pipeline. Its newer clustering needs a PLDA model, which CAM++ has not."""
    torch.set_num_threads(1)
    with mock.patch.multiple(
        speaker_diarization,
        get_plda=mock.DEFAULT,
        PretrainedSpeakerEmbedding=lambda *_, **__: _Embedder(checkpoint),
    ):
        pipeline = speaker_diarization.SpeakerDiarization(
            legacy=True,
            segmentation=pyannet(SEGMENTATION.source.locate()),
            clustering="AgglomerativeClustering",
            embedding_exclude_overlap=True,
            segmentation_batch_size=32,
        )
    clustering = {"method": "centroid", "min_cluster_size": 12, "threshold": PYANNOTE_3_1_THRESHOLD}
    pipeline.instantiate({"segmentation": {"min_duration_off": 0.0}, "clustering": clustering})

    def diarize(samples):
        audio = {"uri": "clip", "waveform": torch.tensor(samples)[None], "sample_rate": 16_000}
        with warnings.catch_warnings(action="ignore"):
            found = pipeline.apply(audio)
        return [(s.start, s.end, label) for s, _, label in found.itertracks(yield_label=True)]

    return diarize
