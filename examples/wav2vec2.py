"""wav2vec 2.0 from the Hugging Face hub, as a classifier of each frame. It needs transformers."""

import torch
from huggingface_hub import snapshot_download
from transformers import Wav2Vec2ForCTC

from voxport.exporters import Whole, model_recipe

REPOSITORY, REVISION = "facebook/wav2vec2-base-960h", "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
FILES = ["config.json", "model.safetensors"]


class Logits(torch.nn.Module):
    def __init__(self, folder):
        super().__init__()
        # The default attention is traced with a check for NaN on every score, which is slow.
        self.model = Wav2Vec2ForCTC.from_pretrained(folder, attn_implementation="eager")

    def forward(self, samples):
        return self.model(samples).logits


RECIPE = model_recipe(
    "wav2vec2",
    task="frame classification",
    weights=lambda: snapshot_download(REPOSITORY, revision=REVISION, allow_patterns=FILES),
    load=Logits,
    feed=Whole(),
    normalize="mean-variance",
    scores="logits",
    author="Meta AI",
    licence="Apache-2.0",
)
