"""FunASR's own DiarSondModel, and a trace of it whose length stays dynamic."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import torch

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.exporters.funasr import SOND
from voxport.exporters.funasr.front_end import funasr_features
from voxport.exporters.funasr.legacy_imports import MODULES, part, plain_front_end
from voxport.exporters.funasr.sond import Sond
from voxport.exporters.patches import AttributePatch, apply_patches
from voxport.exporters.recipe import ReferenceModel
from voxport.exporters.tracing import trace
from voxport.frontends.fbank import FbankConfig, FbankStream
from voxport.io.configuration import read_yaml, section
from voxport.io.recording import Recording
from voxport.signature import Form
from voxport.verify.recordings import built_in_recording

_RESNET, _SCORERS = MODULES["resnet34_encoder"], MODULES["ci_scorers"]
_CONV = {"conv": MODULES["conv_encoder"].ConvEncoder}
_PARTS = {
    "speaker_encoder": _CONV,
    "ci_scorer": {"dot": _SCORERS.DotScorer, "cosine": _SCORERS.CosScorer, **_CONV},
    "cd_scorer": {"san": MODULES["self_attention_encoder"].SelfAttentionEncoder},
    "decoder": {"fsmn": MODULES["fsmn_encoder"].FsmnEncoder},
}
_ENCODERS = {"resnet34": _RESNET.ResNet34Diar, "resnet34_sp_l2reg": _RESNET.ResNet34SpL2RegDiar}
# Where each of the built-in call's two speakers talks alone, in seconds.
_SOLOS = ((11.1, 14.4), (22.0, 27.8))


class _Network(torch.nn.Module):
    def __init__(self, sond: Any) -> None:
        super().__init__()
        self.sond = sond

    def forward(self, x: torch.Tensor, profiles: torch.Tensor) -> torch.Tensor:
        frames, speakers = (torch.ones(1, dtype=torch.long) * t.shape[1] for t in (x, profiles))
        logits = self.sond.prediction_forward(x, frames, profiles, speakers)
        return torch.log_softmax(logits, dim=2)


def build(config: Mapping[str, Any], origin: Path) -> Any:
    """Without its front end, which our runtime has."""
    tokens, fbank = config.get("token_list"), plain_front_end(config, origin)
    if config.get("normalize") or not isinstance(tokens, list):
        raise InputError(f"{origin} must list its token_list in full, and have no normalize.")
    parts = {name: part(config, name, classes, origin) for name, classes in _PARTS.items()}
    parts["encoder"] = part(config, "encoder", _ENCODERS, origin, input_size=fbank.width)
    if absent := [name for name, built in parts.items() if not built and name != "speaker_encoder"]:
        raise InputError(f"{origin} is not a SOND configuration: it has no {absent[0]}.")
    unused = dict.fromkeys(("frontend", "specaug", "profileaug", "normalize"))
    model = MODULES["e2e_diar_sond"].DiarSondModel
    given = {**parts, **unused, "vocab_size": len(tokens), "token_list": tokens}
    return torch_models.build(model, section(config, "model_conf", origin), origin, **given).eval()


def load(path: Path) -> ReferenceModel:
    _, config_file = SOND.checkpoint_files(path)
    config = read_yaml(config_file)
    sond, fbank = build(config, config_file), plain_front_end(config, config_file)
    torch_models.load_state(sond, torch_models.read_state(path), path, "SOND")
    codes, probes = [int(token) for token in sond.token_list], probe_profiles(sond, fbank)
    contract = Sond.from_metadata(
        msgspec.to_builtins(fbank)
        | {
            "max_speakers": sond.max_spk_num,
            "max_overlap": max(code.bit_count() for code in codes),
            "profile_dim": probes.shape[1],
            "subsampling": sond.encoder.time_ds_ratio * sond.encoder.stride,
            "probe_profiles": " ".join(f"{value:.3g}" for value in probes.ravel()),
        }
    )
    if contract.codes() != codes:
        raise InputError(f"the token_list in {config_file} is not a whole powerset, in order.")
    network = _Network(sond).eval()
    features, enrolled = funasr_features(config, config_file), contract.probes()
    table = torch.tensor(np.pad(enrolled, ((0, contract.max_speakers - len(enrolled)), (0, 0))))

    def windows(chunks: torch.Tensor) -> torch.Tensor:
        chunks = torch.nn.functional.pad(
            chunks, (0, max(fbank.window_samples - chunks.shape[1], 0))
        )
        return torch.cat([network(x[None], table[None])[0].exp() for x in features(chunks)])

    return ReferenceModel(
        contract,
        torch_models.runner(network),
        partial(_graph, network, contract),
        windows=torch_models.from_waveform(windows),
        parameters=torch_models.parameters_of(network),
    )


def probe_profiles(sond: Any, fbank: FbankConfig) -> Array:
    """The gate needs profiles that the model answers to. Its speech encoder starts its training as
    the speaker model, so what it makes of each built-in voice serves as that voice's profile."""
    profiles = []
    for start, end in _SOLOS:
        excerpt = Recording(built_in_recording(), offset=start, duration=end - start)
        x = torch.tensor(FbankStream(fbank).whole(excerpt.read(fbank.sample_rate)))[None]
        with torch.no_grad():
            profiles.append(sond.encoder(x, torch.tensor([x.shape[1]]))[0][0].mean(dim=0).numpy())
    return np.stack(profiles)


def _graph(network: _Network, contract: Sond, form: Form) -> onnx.ModelProto:
    signature = contract.signature(form)
    sizes = [[size if isinstance(size, int) else 200 for size in t.shape] for t in signature.inputs]
    reason = "FunASR computes this in Python, which a trace would fix at one input length."
    no_masks = [
        AttributePatch(MODULES[name], "make_pad_mask", _no_padding, reason)
        for name in ("e2e_diar_sond", "fsmn_encoder", "self_attention_encoder")
    ]
    traceable_pooling = AttributePatch(_RESNET, "windowed_statistic_pooling", _pooled, reason)
    with apply_patches(*no_masks, traceable_pooling):
        return trace(network, signature, [np.ones(size, np.float32) for size in sizes])


def _no_padding(lengths: torch.Tensor, maxlen: object = None) -> torch.Tensor:
    return torch.zeros((len(lengths), 1), dtype=torch.bool)


def _pooled(
    x: torch.Tensor, lengths: torch.Tensor, _: object, size: int, stride: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Means and deviations over a window of steps and all bands, from those of each step."""
    x = x if x.dim() == 4 else x[..., None]
    step_means = x.mean(dim=3)
    within = (x - step_means[..., None]).square().mean(dim=3)
    starts = torch.arange(0, x.shape[2], stride)[:, None] - size // 2
    steps = torch.minimum(
        (starts + torch.arange(size)).clamp(min=0), torch.as_tensor(x.shape[2] - 1)
    )
    mean = step_means[:, :, steps].mean(dim=3)
    variance = (within[:, :, steps] + (step_means[:, :, steps] - mean[..., None]).square()).mean(
        dim=3
    )
    floor = MODULES["statistic_pooling"].VAR2STD_EPSILON
    return torch.cat([mean, variance.clamp(min=floor).sqrt()], dim=1), lengths / stride
