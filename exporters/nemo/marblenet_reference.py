"""NeMo's own MarbleNet modules: a mel or MFCC front end, and a head for frames or for windows."""

from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from nemo.collections.asr import modules
from nemo.collections.asr.parts.submodules.jasper import MaskedConv1d, SqueezeExcite
from nemo.collections.common.parts import MultiLayerPerceptron

from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.exporters.nemo import archive, front_end
from voxport.exporters.nemo.marblenet import MarbleNet
from voxport.exporters.patches import AttributePatch
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.tracing import trace
from voxport.frontends.mfcc import shortest_recording
from voxport.signature import Form

_SEGMENT_MS, _SEGMENT_STEP_FRAMES = 630, 8  # NeMo's settings for general use
_WINDOWS_PER_CALL = 64


class _Network(torch.nn.Module):
    def __init__(self, encoder: Any, decoder: Any) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def score(self, features: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """[windows, 1], or [steps, 1] for one recording."""
        encoded, _ = self.encoder(audio_signal=features, length=lengths)
        logits = (
            self.decoder(encoded.transpose(1, 2))[0]
            if isinstance(self.decoder, MultiLayerPerceptron)
            else self.decoder(encoder_output=encoded)
        )
        return torch.softmax(logits, dim=1)[:, 1:]


class _ByFrame(_Network):
    def forward(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        lengths = torch.ones_like(features[:, 0, 0], dtype=torch.long) * mask.sum().long()
        return self.score(features, lengths)


class _ByWindow(_Network):
    """NeMo's encoder masks the frames after the `counted` ones, but its head pools over them all,
    so the preprocessor's padding changes the score."""

    def __init__(self, encoder: Any, decoder: Any, counted: int, padding: int) -> None:
        super().__init__(encoder, decoder)
        self.counted, self.padding = counted, padding

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        lengths = torch.ones_like(features[:, 0, 0], dtype=torch.long) * self.counted
        padded = torch.nn.functional.pad(features, (0, self.padding)) if self.padding else features
        return self.score(padded, lengths)


def load(path: Path) -> ReferenceModel:
    found = archive.read(path)
    found.require_only("preprocessor", "encoder", "decoder")
    _check_settings(found)
    mfcc = modules.AudioToMFCCPreprocessor
    preprocessor = found.module("preprocessor", modules.AudioToMelSpectrogramPreprocessor, mfcc)
    settings = front_end.settings_of(found, preprocessor)
    settings["feature_type"] = "mfcc" if isinstance(preprocessor, mfcc) else "mel"
    encoder = found.module("encoder", modules.ConvASREncoder)
    heads = (modules.ConvASRDecoderClassification, MultiLayerPerceptron)
    head, _ = found.section("decoder", {each.__name__: each for each in heads})
    network: _Network
    if head is MultiLayerPerceptron:
        _require_streaming(found, encoder, settings)
        contract = MarbleNet.from_metadata(settings | _reach(encoder))
        network = _ByFrame(encoder, found.module("decoder", head, num_classes=2))
    else:
        if settings.get("feature_normalize_type"):
            raise InputError(
                f"{path} has per_feature normalisation, which turns a quiet window into rounding "
                "noise that no export can match. voxport takes `normalize: None`, as NVIDIA's have."
            )
        settings |= {"segment_ms": _SEGMENT_MS, "subsampling": _SEGMENT_STEP_FRAMES}
        contract = MarbleNet.from_metadata(settings)
        decoder = found.module("decoder", head, num_classes=2, return_logits=True)
        features, counted = _features(preprocessor, torch.zeros(1, _window_size(contract)))
        padding = features.shape[2] - int(contract.signature("npu").inputs[0].shape[2])
        network = _ByWindow(encoder, decoder, int(counted), padding)
    # In float32, the telephony model's own rounding takes up a third of the gate's limit.
    exact = deepcopy(network.eval()).double()
    score = _score_windows if contract.segment_ms else _score_frames
    whole = torch_models.from_waveform(partial(score, preprocessor, exact, contract))
    return ReferenceModel(
        contract,
        torch_models.runner(lambda *inputs: exact(*inputs).float(), torch.float64),
        partial(_graph, network, contract),
        lambda samples: whole(samples).astype(np.float32),
        parameters=torch_models.parameters_of(network),
    )


def _features(preprocessor: Any, x: torch.Tensor) -> Any:
    return preprocessor(input_signal=x, length=torch.full((len(x),), x.shape[1]))


def _window_size(contract: MarbleNet) -> int:
    return contract.segment_ms * contract.sample_rate // 1000


def _score_frames(
    preprocessor: Any, network: _Network, contract: MarbleNet, samples: torch.Tensor
) -> torch.Tensor:
    least = shortest_recording(contract.front_end) if contract.takes_mfcc else 0
    filled = torch.nn.functional.pad(samples, (0, max(least - len(samples), 0)))
    features, lengths = preprocessor(input_signal=filled[None], length=torch.tensor([len(samples)]))
    return network.score(features.double(), lengths)[: -(-int(lengths) // contract.subsampling)]


def _score_windows(
    preprocessor: Any, network: _Network, contract: MarbleNet, samples: torch.Tensor
) -> torch.Tensor:
    size, hop = _window_size(contract), contract.frame_size
    margin = (size - hop) // 2
    padded = torch.nn.functional.pad(samples, (margin, margin + -len(samples) % hop))
    batches = padded.unfold(0, size, hop).split(_WINDOWS_PER_CALL)
    inputs = (_features(preprocessor, batch) for batch in batches)
    return torch.cat([network.score(features.double(), lengths) for features, lengths in inputs])


def _check_settings(found: archive.Archive) -> None:
    """Those that NeMo's model class applies around the modules."""
    if found.config.get("crop_or_pad_augment"):
        raise InputError(
            f"{found.path} sets crop_or_pad_augment, which NeMo also applies at inference and "
            "voxport lacks. Save the model without it."
        )
    labels = found.config.get("labels") or ["0", "1"]
    if not isinstance(labels, list) or len(labels) != 2 or str(labels[0]) in ("speech", "1"):
        raise InputError(
            f"{found.path} has the labels {str(labels)[:60]}, and voxport takes two: background, "
            "then speech."
        )


def _require_streaming(found: archive.Archive, encoder: Any, settings: dict[str, Any]) -> None:
    layers = list(encoder.modules())
    causes = {
        "per_feature normalisation": settings.get("feature_normalize_type"),
        "squeeze-and-excitation": any(isinstance(m, SqueezeExcite) for m in layers),
        "a normalization_mode over time": any(isinstance(m, torch.nn.GroupNorm) for m in layers),
    }
    for cause, applies in causes.items():
        if applies:
            raise InputError(
                f"{found.path} looks at a whole recording at once ({cause}), so it cannot stream."
            )
    if any(isinstance(m, MaskedConv1d) and m.pad_layer is not None for m in layers):
        raise InputError(f"{found.path} sets future_context; voxport takes centred convolutions.")


def _reach(encoder: Any) -> dict[str, int]:
    """How many frames make a step, and how many a step can see on either side."""
    stride, reach = 1, 0
    for block in encoder.encoder:
        for layer in (m for m in block.mconv.modules() if isinstance(m, torch.nn.Conv1d)):
            reach += layer.kernel_size[0] // 2 * layer.dilation[0] * stride
            stride *= layer.stride[0]
    return {"subsampling": stride, "context_frames": -(-reach // stride) * stride}


class _Masked(torch.nn.Module):
    """The network with a float mask as its second input, in place of the lengths."""

    def __init__(self, network: _Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        masks = {int(features.shape[2]): mask}

        def masked(_: object, x: torch.Tensor, lengths: object) -> torch.Tensor:
            steps = int(x.shape[2])
            if steps not in masks:
                masks[steps] = torch.max_pool1d(mask, 1, max(masks) // steps)
            return x * masks[steps]

        float_mask = AttributePatch(
            MaskedConv1d,
            "mask_input",
            masked,
            reason="NeMo masks by integer lengths. A float mask does the same and suits an NPU.",
        )
        with float_mask.apply():
            probabilities: torch.Tensor = self.network(features, mask)
        return probabilities


def _graph(network: _Network, contract: MarbleNet, form: Form) -> onnx.ModelProto:
    example = [np.ones([*map(int, t.shape)], np.float32) for t in contract.signature("npu").inputs]
    module = _Masked(network) if len(example) > 1 else network
    return trace(module.eval(), contract.signature(form), example)
