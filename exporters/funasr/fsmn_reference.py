"""FunASR's own FSMN encoder, behind its own CMVN."""

from functools import partial
from pathlib import Path

import msgspec
import torch
from funasr.frontends.wav_frontend import apply_cmvn
from funasr.models.fsmn_vad_streaming.encoder import FSMN

from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.exporters.funasr import FSMN_VAD, fsmn_graph
from voxport.exporters.funasr.front_end import funasr_features
from voxport.exporters.funasr.fsmn import FsmnVad
from voxport.exporters.recipe import ReferenceModel
from voxport.io.cmvn import read_cmvn
from voxport.io.configuration import read_yaml, section
from voxport.io.frontend_config import front_end_of

# Our endpoint rules are FunASR's only with these settings, which its published models all have.
_ASSUMED = {
    "detect_mode": 1, "do_extend": 1, "speech_2_noise_ratio": 1, "snr_thres": -100,
    "decibel_thres": -100, "sil_pdf_ids": [0], "rorder": 0, "lfr_n": 1,
}  # fmt: skip


class _Detector(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module, cmvn: torch.Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("cmvn", cmvn)

    def forward(self, x: torch.Tensor, *caches: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = {f"cache_layer_{index}": tensor for index, tensor in enumerate(caches)}
        scores = self.encoder(apply_cmvn(x[0], self.cmvn)[None], cache)
        return 1 - scores[0, :, :1], *cache.values()


def load(path: Path) -> ReferenceModel:
    _, config_file, cmvn_file = FSMN_VAD.checkpoint_files(path)
    config = read_yaml(config_file)
    rules, sizes = (section(config, name, config_file) for name in ("model_conf", "encoder_conf"))
    front_end = msgspec.to_builtins(fbank := front_end_of(config, config_file))
    for key, value in _ASSUMED.items():
        if (found := (rules | sizes | front_end).get(key, value)) != value:
            raise InputError(
                f"{config_file} sets {key} to {found}, and voxport takes only {value}."
            )
    encoder = torch_models.build(FSMN, sizes, config_file)
    model = _Detector(encoder, torch.tensor(read_cmvn(cmvn_file, fbank.width))).eval()
    state = {**torch_models.read_state(path), "cmvn": model.state_dict()["cmvn"]}
    torch_models.load_state(model, state, path, "FSMN-VAD")
    caches = {
        "fsmn_layers": sizes["fsmn_layers"],
        "proj_dim": sizes["proj_dim"],
        "cache_frames": (sizes["lorder"] - 1) * sizes["lstride"],
    }
    contract = FsmnVad.from_metadata(rules | front_end | caches)
    export = partial(contract.rebuild, fsmn_graph.prepare(torch_models.state_of(model)))
    features = funasr_features(config, config_file)

    def whole(samples: torch.Tensor) -> torch.Tensor:
        if len(samples) < fbank.window_samples:  # FunASR would shorten its window
            return torch.zeros(0, 1)
        shapes = (tensor.shape for tensor in contract.signature("npu").inputs[1:])
        probabilities: torch.Tensor = model(
            features(samples[None]), *(torch.zeros([*map(int, s)]) for s in shapes)
        )[0]
        return probabilities

    run, trained = torch_models.runner(model), torch_models.parameters_of(model)
    return ReferenceModel(
        contract, run, export, torch_models.from_waveform(whole), parameters=trained
    )
