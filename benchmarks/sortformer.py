"""The full-size Sortformers beside NeMo's PyTorch. Their weights are random: this is for speed."""

import io
import tempfile
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path

import torch

import voxport
from benchmarks import nemo_models, shared

SECONDS = {"sortformer-streaming": 60, "sortformer": 30}


def rows(given, folder):
    for name, seconds in SECONDS.items():
        if given.model not in (None, name):
            continue
        model = nemo_models.sortformer(streaming=name != "sortformer")
        # Random weights put every output next to the threshold, where no int8 file could pass.
        model.sortformer_modules.single_hidden_to_spks.bias.data -= 3
        model.save_to(str(folder / "model.nemo"))
        [verdict] = voxport.export(
            name, checkpoint=folder / "model.nemo", name=name, out_dir=folder
        )
        [quantized] = voxport.quantize(verdict.file)
        samples = shared.speech(given, seconds)
        for threads in (1, 2):
            torch.set_num_threads(threads)
            ours = partial(voxport.diarize, samples, threads=threads)
            runs = {
                "nemo": partial(model, torch.tensor(samples)[None], torch.tensor([len(samples)])),
                "fp32": partial(ours, model=verdict.file),
                "int8": partial(ours, model=quantized.file),
            }
            with torch.inference_mode(), redirect_stderr(io.StringIO()):
                t = shared.in_turns(runs, 3)
            cells = [f"{t[key]:.2f} s, {t['nemo'] / t[key]:.2f}x" for key in ("fp32", "int8")]
            error = f"{verdict.parity[0].max_error:.1e}"
            yield [f"`{name}`, {seconds} s", str(threads), f"{t['nemo']:.2f} s", *cells, error]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        columns = ["", "Threads", "NeMo", "fp32", "int8", "fp32 max error"]
        shared.table("Sortformer", columns, rows(shared.options(__doc__), Path(scratch)))
