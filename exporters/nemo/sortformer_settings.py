"""The settings that our Sortformer graph follows. Any other is refused or reported by name."""

import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from voxport.errors import InputError
from voxport.exporters.nemo.archive import Archive
from voxport.io import configuration

log = logging.getLogger(__name__)

CACHE = (
    "spkcache_len", "fifo_len", "chunk_len", "spkcache_update_period",
    "spkcache_sil_frames_per_spk", "pred_score_threshold", "scores_boost_latest", "sil_threshold",
    "strong_boost_rate", "weak_boost_rate", "min_pos_scores_rate",
)  # fmt: skip
# The one value that the graph is written for. Each but `subsampling` is NeMo's default.
_FIXED: dict[str, dict[str, Any]] = {
    "model": {"high_resolution": False},
    "encoder": {
        "subsampling": "dw_striding", "causal_downsampling": False, "use_bias": True,
        "self_attention_model": "rel_pos", "att_context_style": "regular",
        "att_chunk_context_size": None, "global_tokens": 0, "conv_norm_type": "batch_norm",
        "conv_context_size": None, "conv_context_style": "regular", "reduction": None,
    },
    "transformer_encoder": {"hidden_act": "relu", "pre_ln": False, "mask_future": False},
    "sortformer_modules": {"max_index": 99_999},
}  # fmt: skip
# Patterns of those that the export follows, or that are checked on the built model.
_FOLLOWED = {
    "model": (
        "preprocessor", "encoder", "sortformer_modules", "transformer_encoder", "streaming_mode",
        "eps", "sample_rate", "model_defaults", "output_subsampling_factor",
    ),
    "encoder": (
        "feat_in", "feat_out", "n_layers", "d_model", "n_heads", "subsampling_factor",
        "subsampling_conv_channels", "ff_expansion_factor", "att_context_size", "xscaling",
        "untie_biases", "conv_kernel_size",
    ),
    "transformer_encoder": ("num_layers", "hidden_size", "inner_size", "num_attention_heads"),
    "sortformer_modules": (
        *CACHE, "num_spks", "fc_d_model", "tf_d_model", "subsampling_factor", "chunk_left_context",
        "chunk_right_context",
    ),
}  # fmt: skip
# Patterns of those that serve training, speed, or an option that `_FIXED` keeps off.
_WITHOUT_EFFECT = {
    "model": (
        "target", "nemo_version", "lr", "*loss", "*_weight", "spec_augment", "augmentor",
        "max_num_of_spks", "max_batch_dur", "negative_init_val", "num_workers", "batch_size",
    ),
    "encoder": (
        "dropout*", "stochastic_depth_*", "att_context_probs", "pos_emb_max_len",
        "subsampling_conv_chunking_factor", "use_pytorch_sdpa*", "sync_max_audio_length",
        "reduction_position", "reduction_factor", "global_tokens_spacing", "global_attn_separate",
        "rope_base", "rotary_fraction",
    ),
    "transformer_encoder": ("*_dropout", "pre_ln_final_layer_norm"),
    "sortformer_modules": ("dropout_rate", "scores_add_rnd", "causal_attn_rate", "causal_attn_rc"),
}  # fmt: skip
_WAY_OUT = "It exports the FastConformer Sortformers, such as nvidia/diar_sortformer_4spk-v1."


def check_model(found: Archive) -> None:
    """Comes before the sections are read, so that the error names the architecture."""
    config, path = found.config, found.path
    encoder = configuration.section(config, "encoder", path)
    if encoder.get("self_attention_model") == "rope":
        raise InputError(
            f"{path} is a Sortformer with a RoPE encoder (encoder.self_attention_model is rope), "
            f"which voxport lacks. {_WAY_OUT}"
        )
    _require_fixed("model", config, path)
    if config.get("output_subsampling_factor") not in (None, encoder.get("subsampling_factor")):
        raise InputError(
            f"{path} sets output_subsampling_factor to {config['output_subsampling_factor']}, and "
            f"voxport gives one output for each step of the encoder. {_WAY_OUT}"
        )
    # A trainer may leave anything at this level, so an unknown name is no proof of another model.
    if unknown := _unknown("model", config):
        log.warning(
            "%s sets %s, which the export and its reference ignore", path, ", ".join(unknown)
        )


def check_section(name: str, settings: Mapping[str, Any], path: Path) -> None:
    if name not in _FIXED:  # the front end has checks of its own
        return
    _require_fixed(name, {"subsampling": "striding", **settings}, path)
    if unknown := _unknown(name, settings):
        raise InputError(
            f"{path} sets {name}.{unknown[0]}, which voxport's Sortformer lacks. {_WAY_OUT}"
        )


def _require_fixed(name: str, settings: Mapping[str, Any], path: Path) -> None:
    for key, value in _FIXED[name].items():
        if settings.get(key, value) != value:
            raise InputError(
                f"{path} sets {name}.{key} to {settings[key]}, and voxport takes only {value}. "
                f"{_WAY_OUT}"
            )


def _unknown(name: str, settings: Mapping[str, Any]) -> list[str]:
    known = (*_FIXED[name], *_FOLLOWED[name], *_WITHOUT_EFFECT[name])
    return [key for key in map(str, settings) if not any(fnmatchcase(key, p) for p in known)]
