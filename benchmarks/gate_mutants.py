"""Whether the gate fails each mutant that is wrong on other audio, batches and lengths."""

import shutil
import tempfile
import zlib
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import voxport
from benchmarks import shared
from benchmarks.mutations import mutate
from voxport.build.folder import built
from voxport.build.opening import describe_file, open_model
from voxport.build.references import References
from voxport.exporters import RECIPES
from voxport.io.finding import find
from voxport.verify import corpus

MUTANTS_PER_FILE = 24
# Each recipe in examples/, and the directory of its weights among the shared test models.
EXAMPLES = {"firered_vad": "fireredvad", "wespeaker": "wespeaker-resnet34", "wav2vec2": None}
AUDIO = ("conversations/ami-ES2015a.flac", "conversations/ali-R0005.flac", "audio/speech.wav")


class MutantResult(NamedTuple):
    description: str
    error_ratio: float  # the independent check's largest figure, over the gate's limit for it
    passed: bool


class IndependentCheck:
    """Compares a mutant with the fp32 file. It shares no audio and no rule's code with the gate."""

    def __init__(self, fp32_path, recordings):
        self._model = open_model(fp32_path)
        rate, window = self._model.contract.sample_rate, self._model.contract.window_samples
        speech = [corpus.as_pcm16(r.read(rate)[: 40 * rate]) for r in recordings]
        self._inputs = [
            samples[: int(s * rate)] for samples, s in zip(speech, (12.3, 40, 27.7), strict=False)
        ]
        batch = np.stack(
            [
                x[start * rate :][: window or 3 * rate // 512 * 512]
                for x in speech
                for start in (1, 17)
            ]
        )
        try:
            self._model.outputs(batch[:, None])
            self._inputs.append(batch[:, None])
        except NotImplementedError:  # the model takes no batch
            pass
        self._expected = [self._model.outputs(x, overlap=False) for x in self._inputs]

    def compute_error_ratio(self, path, precision):
        """Raises VoxportError for a mutant that does not run."""
        mutant = open_model(path)
        if mutant.contract.sample_rate != self._model.contract.sample_rate:
            return np.inf
        pairs = []
        for samples, expected in zip(self._inputs, self._expected, strict=True):
            actual = mutant.outputs(samples, overlap=False)
            if actual.shape != expected.shape or not np.isfinite(actual).all():
                return np.inf
            pairs.append([x.reshape(-1, x.shape[-1]) for x in (expected, actual)])
            if (ratio := self._compare(*np.concatenate(pairs, axis=1), precision)) > 10:
                break
        return ratio

    def _compare(self, expected, actual, precision):
        if self._model.contract.compares_cosines:
            norms = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
            cosine = ((expected * actual).sum(axis=1) / np.maximum(norms, 1e-30)).min()
            return (1 - cosine) / (1e-4 if precision == "fp32" else 0.01)
        errors = np.abs(expected - actual).max(axis=1)
        if precision == "fp32":
            return errors.max() / 2e-4
        decisions = [x.argmax(1) if x.shape[1] > 1 else x[:, 0] > 0.5 for x in (expected, actual)]
        return max(np.mean(decisions[0] != decisions[1]) / 0.01, errors.mean() / 0.02)


def passes_gate(path, references, recipe):
    """Most mutants already break the rule for one clip, which spares the whole `verify`."""
    try:
        file = describe_file(path)
        reference = references.of(path, file)
        model = open_model(path, contract=reference.contract)
        clip = replace(corpus.built_in(model.contract).clips[2], built_in=False)
        verdict = reference.gate.check(path, model, file.precision, [corpus.Corpus("", [clip])])
        return verdict.passed and voxport.verify.verify(path, recipe=recipe)[0].passed
    except voxport.VoxportError:
        return False


def evaluate_mutants(path, recordings, recipe=None):
    """Yield a result for each mutant of `path` that runs, without end."""
    original, precision = onnx.load(path), describe_file(path).precision
    check = IndependentCheck(path.with_name(path.name.replace(".int8", "")), recordings)
    seed = zlib.crc32(f"{path.parent.name}/{path.name}".encode())
    references, random = References(recipe=recipe), np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(path.with_name("manifest.json"), directory)
        while True:
            mutant, description = mutate(original, random)
            onnx.save(mutant, mutant_path := Path(directory, "mutant.onnx"))
            try:
                with np.errstate(all="ignore"):
                    ratio = check.compute_error_ratio(mutant_path, precision)
            except voxport.VoxportError, ValueError, IndexError:
                continue
            yield MutantResult(description, ratio, passes_gate(mutant_path, references, recipe))


def export_example(name, weights_directory):
    """Return the model's directory and its recipe, which needs its weights beside it."""
    directory = Path("build", "recipes", name)
    if weights_directory:
        source = Path("../shared/test-models", weights_directory)
        shutil.copytree(source, directory, copy_function=shutil.copyfile, dirs_exist_ok=True)
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o755)
    recipe = shutil.copy(f"examples/{name}.py", directory)
    [verdict] = voxport.export(recipe=recipe)
    voxport.quantize(verdict.file, recipe=recipe)
    return verdict.file.parent, recipe


def build_rows(models, recordings):
    for (directory, recipe), name in product(models, ("model.onnx", "model.int8.onnx")):
        mutants = evaluate_mutants(directory / name, recordings, recipe)
        results = [*islice(mutants, MUTANTS_PER_FILE)]
        wrong = [result for result in results if result.error_ratio > 1]
        escaped = [f"{r.description} ({r.error_ratio:.1f}x)" for r in wrong if r.passed]
        counts = len(results), len(wrong), len(escaped)
        yield [f"`{directory.name}/{name}`", *map(str, counts), "; ".join(escaped)]


def main(given):
    models = [
        (directory, None)
        for directory, manifest in built(Path("build")).items()
        if given.model in (None, manifest.model) and manifest.model in RECIPES
    ]
    models += [export_example(*pair) for pair in EXAMPLES.items() if given.model in (None, pair[0])]
    recordings = find([Path("../shared", name) for name in AUDIO])
    columns = [
        "File",
        "Mutants",
        "Wrong",
        "Wrong and passed",
        "Which, and their error over the limit",
    ]
    shared.table("Mutants", columns, build_rows(models, recordings))


if __name__ == "__main__":
    main(shared.options(__doc__))
