"""NeMo's models at their published sizes or smaller, built from its own classes.

Sortformer and TitaNet take the configurations in NeMo's repository. Where those cannot be had, the
stand-ins here serve, and tests/with_nemo/test_published_configs.py holds them to the real ones.
"""

from contextlib import ExitStack

import torch
from omegaconf import OmegaConf

from benchmarks import nemo_configs
from voxport.exporters.nemo.compatibility import PATCHES
from voxport.exporters.patches import apply_patches

# Never closed, because the tests and benchmarks call NeMo directly throughout the process.
ACTIVE_PATCHES = ExitStack()
ACTIVE_PATCHES.enter_context(apply_patches(*PATCHES))

from nemo.collections.asr import models  # noqa: E402

MODULES = "nemo.collections.asr.modules"
NO_DATA = dict.fromkeys(("train_ds", "validation_ds", "test_ds"))


def mel(**settings):
    timing = {"window_size": 0.025, "window_stride": 0.01, "window": "hann", "n_fft": 512}
    return {
        "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor",
        "sample_rate": 16_000,
        **timing,
        **settings,
    }


def sortformer(streaming, layers=None, width=512, narrow=192, channels=256, heads=8, **cache):
    """By default, diar_sortformer_4spk-v1 or diar_streaming_sortformer_4spk-v2, without dropout."""
    name = "sortformer-streaming" if streaming else "sortformer"
    config = nemo_configs.published(name) or sortformer_stand_in(streaming)
    widths = {"fc_d_model": width, "tf_d_model": narrow}
    config.model_defaults.update(widths)
    config.sortformer_modules.update(widths, dropout_rate=0.0, **cache)
    encoder, transformer = config.encoder, config.transformer_encoder
    encoder.update(d_model=width, n_heads=heads, subsampling_conv_channels=channels)
    encoder.update(dropout=0.0, dropout_pre_encoder=0.0, dropout_emb=0.0, dropout_att=0.0)
    transformer.update(hidden_size=narrow, inner_size=4 * narrow, num_attention_heads=heads)
    transformer.update(attn_score_dropout=0.0, attn_layer_dropout=0.0, ffn_dropout=0.0)
    if layers:
        encoder.n_layers = transformer.num_layers = layers
    torch.manual_seed(0)
    return models.SortformerEncLabelModel(cfg=config).eval()


def sortformer_stand_in(streaming):
    mels, width, narrow = 128 if streaming else 80, 512, 192
    config = {
        **NO_DATA,
        "sample_rate": 16_000,
        "pil_weight": 0.5,
        "ats_weight": 0.5,
        "max_num_of_spks": 4,
        "streaming_mode": streaming,
        "model_defaults": {"fc_d_model": width, "tf_d_model": narrow},
        "preprocessor": mel(features=mels, normalize="NA" if streaming else "per_feature"),
        "sortformer_modules": {
            "_target_": f"{MODULES}.sortformer_modules.SortformerModules",
            "num_spks": 4, "fc_d_model": width, "tf_d_model": narrow,
        },
        "encoder": {
            "_target_": f"{MODULES}.ConformerEncoder",
            "feat_in": mels, "n_layers": 17 if streaming else 18, "d_model": width,
            "subsampling": "dw_striding", "subsampling_factor": 8, "n_heads": 8,
            "subsampling_conv_channels": 256, "conv_kernel_size": 9, "xscaling": True,
        },
        "transformer_encoder": {
            "_target_": f"{MODULES}.transformer.transformer_encoders.TransformerEncoder",
            "num_layers": 18, "hidden_size": narrow, "inner_size": 4 * narrow,
            "num_attention_heads": 8,
        },
        "loss": {"_target_": "nemo.collections.asr.losses.bce_loss.BCELoss", "weight": None},
    }  # fmt: skip
    return OmegaConf.create(config)


def _jasper(feat_in, blocks, **common):
    jasper = [
        {
            "filters": filters,
            "repeat": repeat,
            "kernel": [kernel],
            "stride": [stride],
            "dilation": [dilation],
            "dropout": 0.0,
            "residual": repeat > 1,
            **common,
        }
        for filters, repeat, kernel, stride, dilation in blocks
    ]
    return {
        "_target_": f"{MODULES}.ConvASREncoder",
        "feat_in": feat_in,
        "activation": "relu",
        "conv_mask": True,
        "jasper": jasper,
    }


def marblenet(by_frame, mfcc, **front_end):
    """marblenet_3x2x64_20ms or marblenet_3x2x64, with either front end."""
    blocks = [(128, 1, 11, 2 if by_frame else 1, 1), *((64, 2, k, 1, 1) for k in (13, 15, 17))]
    encoder = _jasper(
        64 if mfcc else 80, [*blocks, (128, 1, 29, 1, 2), (128, 1, 1, 1, 1)], separable=True
    )
    encoder["jasper"][-1]["separable"] = False
    config = {**NO_DATA, "sample_rate": 16_000, "encoder": encoder, "labels": ["0", "1"]}
    usual = (
        {"_target_": f"{MODULES}.AudioToMFCCPreprocessor", "n_mels": 64, "n_mfcc": 64}
        if mfcc
        else {"features": 80, "normalize": "None", "pad_to": 2}
    )
    config["preprocessor"] = mel(**usual | front_end)
    if by_frame:
        config["decoder"] = {
            "_target_": "nemo.collections.common.parts.MultiLayerPerceptron",
            "hidden_size": 128, "num_classes": -1, "num_layers": 1, "log_softmax": False,
        }  # fmt: skip
    else:
        config["decoder"] = {
            "_target_": f"{MODULES}.ConvASRDecoderClassification",
            "feat_in": 128,
            "num_classes": 2,
        }
    torch.manual_seed(0)
    kind = models.EncDecFrameClassificationModel if by_frame else models.EncDecClassificationModel
    return kind(cfg=OmegaConf.create(config)).eval()


def titanet(size="small"):
    config = nemo_configs.published(f"titanet-{size}") or titanet_stand_in(size)
    torch.manual_seed(0)
    return models.EncDecSpeakerLabelModel(cfg=config).eval()


def titanet_stand_in(size):
    filters = {"small": 256, "large": 1024}[size]
    blocks = [
        (filters, 1, 3, 1, 1),
        *((filters, 3, k, 1, 1) for k in (7, 11, 15)),
        (3072, 1, 1, 1, 1),
    ]
    config = {
        **NO_DATA,
        "preprocessor": mel(features=80, normalize="per_feature"),
        "encoder": _jasper(80, blocks, separable=True, se=True, se_context_size=-1),
        "decoder": {
            "_target_": f"{MODULES}.SpeakerDecoder",
            "feat_in": 3072, "num_classes": 7205, "pool_mode": "attention", "emb_sizes": 192,
        },
        "loss": {
            "_target_": "nemo.collections.asr.losses.angularloss.AngularSoftmaxLoss",
            "scale": 30, "margin": 0.2,
        },
    }  # fmt: skip
    return OmegaConf.create(config)
