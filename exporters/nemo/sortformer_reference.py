"""NeMo's own SortformerEncLabelModel."""

import io
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from nemo.collections.asr import modules
from nemo.collections.asr.models import SortformerEncLabelModel
from nemo.collections.asr.modules.sortformer_modules import SortformerModules
from nemo.collections.asr.modules.transformer import TransformerEncoder
from omegaconf import OmegaConf

from voxport.arrays import Array
from voxport.errors import InputError
from voxport.exporters import torch_models
from voxport.exporters.nemo import (
    SORTFORMER,
    STREAMING_SORTFORMER,
    archive,
    front_end,
    normalisation,
    sortformer_graph,
    sortformer_settings,
)
from voxport.exporters.nemo.sortformer import Sortformer, StreamingSortformer
from voxport.exporters.recipe import ReferenceModel
from voxport.signature import Form

_PARTS = {
    "preprocessor": modules.AudioToMelSpectrogramPreprocessor,
    "encoder": modules.ConformerEncoder,
    "sortformer_modules": SortformerModules,
    "transformer_encoder": TransformerEncoder,
}


def load_offline(path: Path) -> ReferenceModel:
    model, settings = _load(path, streaming=False)
    contract = Sortformer.from_metadata(settings | {"peak_guard": model.eps})

    def forward(features: torch.Tensor) -> Any:
        return model.forward_infer(
            *model.frontend_encoder(features.mT, torch.tensor([features.shape[1]]))
        )

    return _reference(model, contract, forward)


def load_streaming(path: Path) -> ReferenceModel:
    model, settings = _load(path, streaming=True)
    if settings["feature_normalize_type"]:
        raise InputError(f"{path} normalises over a whole recording, so it cannot stream.")
    own = model.sortformer_modules
    if own.subsampling_factor != settings["subsampling"]:
        raise InputError(
            f"{path} gives sortformer_modules and the encoder different values of "
            "subsampling_factor; voxport takes only one."
        )
    settings |= {name: getattr(own, name) for name in sortformer_settings.CACHE}
    settings |= {"left_context": own.chunk_left_context, "right_context": own.chunk_right_context}
    settings |= {"embedding_dim": model.encoder.d_model}
    return _reference(model, StreamingSortformer.from_metadata(settings), model.forward_for_export)


def _reference(model: Any, contract: Sortformer | StreamingSortformer, step: Any) -> ReferenceModel:
    def whole(samples: Array) -> Array:
        # NeMo draws a progress bar on stderr.
        with redirect_stderr(io.StringIO()), normalisation.FLOAT64_NORMALISATION.apply():
            [batch] = torch_models.runner(model)([samples[None], np.array([len(samples)])])
        probabilities: Array = batch[0]
        return probabilities

    state = torch_models.state_of(model) | {
        "heads": torch.tensor(
            model.transformer_encoder.layers[0].first_sub_layer.num_attention_heads
        ).numpy(),
        "xscale": torch.tensor(model.encoder.xscale or 1.0).numpy(),
    }

    def export(form: Form) -> onnx.ModelProto:
        return sortformer_graph.graph(sortformer_graph.prepare(state), contract, form)

    trained = torch_models.parameters_of(model)
    return ReferenceModel(contract, torch_models.runner(step), export, whole, parameters=trained)


def _load(path: Path, *, streaming: bool) -> tuple[Any, dict[str, Any]]:
    found = archive.read(path)
    sortformer_settings.check_model(found)
    config: dict[str, Any] = {}
    for name, kind in _PARTS.items():
        _, settings = found.section(name, {kind.__name__: kind})
        sortformer_settings.check_section(name, settings, path)
        config[name] = settings | {"_target_": f"{kind.__module__}.{kind.__name__}"}
    if bool(found.config.get("streaming_mode")) != streaming:
        other = SORTFORMER if streaming else STREAMING_SORTFORMER
        raise InputError(f"{path} holds another kind of Sortformer. Export it as {other.name}.")
    config |= {
        "streaming_mode": streaming,
        "eps": found.config.get("eps", 1e-3),
        "max_num_of_spks": 1,  # only training uses it, to list every order of the speakers
        "model_defaults": {"tf_d_model": config["transformer_encoder"].get("hidden_size")},
        "loss": {"_target_": "nemo.collections.asr.losses.bce_loss.BCELoss"},
    }
    model = torch_models.build(
        SortformerEncLabelModel, {}, path, cfg=OmegaConf.create(config)
    ).eval()
    torch_models.load_state(model, found.state, path, "Sortformer", ["loss.*"])
    if list(model.encoder.att_context_size) != [-1, -1] or model.encoder.out_proj is not None:
        raise InputError(
            f"{path} limits its attention or projects its encoder; voxport takes neither."
        )
    sizes = {
        "num_speakers": model.sortformer_modules.n_spk,
        "subsampling": model.encoder.subsampling_factor,
    }
    return model, front_end.settings_of(found, model.preprocessor) | sizes
