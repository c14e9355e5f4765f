"""From checked fp32 files to checked int8 ones."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from voxport.arguments import PathLike, Paths, as_paths, each
from voxport.build import folder, keys
from voxport.build.opening import open_model
from voxport.build.references import References
from voxport.errors import GateError, InputError
from voxport.io.finding import Audio, find_existing
from voxport.io.recording import Recording
from voxport.metadata.model_files import hash_model_files
from voxport.metadata.parity import MAX_FLIPS, percent
from voxport.storage import prepare_output, require_file
from voxport.verify import calibration, corpus
from voxport.verify.metadata_rule import require_matching_metadata
from voxport.verify.verdict import Verdict

log = logging.getLogger(__name__)
_KEEP = "Nothing was written. Keep the fp32 file."
_MIN_SAVING = 0.1  # of the size, for a file that is no faster


def quantize(
    files: Paths = None,
    *,
    audio: Audio | None = None,
    channel: int | None = None,
    max_flips: float = 1.0,
    checkpoint: PathLike | None = None,
    recipe: PathLike | None = None,
    out_dir: PathLike = "build",
) -> list[Verdict]:
    """Write `NAME.int8.onnx` beside each `NAME.onnx`. `max_flips` is a percentage of frames."""
    if not 0 <= max_flips <= MAX_FLIPS * 100:
        raise InputError(
            f"`max_flips` is a percentage from 0 to the gate's own {MAX_FLIPS * 100:g}, "
            f"not {max_flips:g}."
        )
    own, references = find_existing(audio, channel), References(checkpoint, recipe=recipe)
    sources = []
    for path in as_paths(files) or [Path(out_dir)]:
        if files and not path.is_dir():
            require_file(path, "model")
            sources.append(path)
            continue
        for home, listed in references.folders(path).items():
            sources += [
                home / name
                for name, r in folder.onnx_files(listed).items()
                if r.precision == "fp32"
            ]
    return each(sources, lambda source: [_quantize(source, own, max_flips / 100, references)])


def _quantize(
    source: Path, audio: Sequence[Recording], budget: float, references: References
) -> Verdict:
    require_file(source, "model")
    target, source_sha256 = source.with_name(f"{source.stem}.int8.onnx"), hash_model_files([source])
    key = keys.build_key(audio, references.key(), source_sha256, budget)
    if current := folder.up_to_date(target, key):
        log.info("%s is up to date", target)
        return current

    # Slow imports, which a build that is up to date does without.
    from onnx.inliner import inline_local_functions

    from voxport.converters.int8.encodings import ARITHMETIC
    from voxport.converters.int8.search import candidates
    from voxport.converters.passes.fold import fold_weights
    from voxport.converters.passes.layers import find_layers, weight_count
    from voxport.graph import remove_annotations
    from voxport.metadata import onnx_file

    prepare_output(source.parent)
    graph = onnx_file.load(source)
    file = onnx_file.describe(graph)
    if file.precision != "fp32":
        raise InputError(f"{source} is already {file.precision}. Quantize the fp32 file.")
    reference, exact = references.or_itself(source, file), references.open(source)
    contract = reference.contract
    require_matching_metadata(source, file.metadata, contract)
    onnx_file.with_metadata(graph, file.metadata | reference.marks())
    remove_annotations(graph)
    graph = fold_weights(inline_local_functions(graph) if graph.functions else graph)
    if not (weights := weight_count(find_layers(graph))):
        raise InputError(f"{source} has no layer that voxport can quantize. {_KEEP}")
    log.info("Quantizing %s: measuring each layer", source)
    own = corpus.recorded(audio, contract)
    held_out = corpus.split(own, contract.sample_rate)[1]
    corpora = corpus.for_gate(exact, [*own, *([held_out] if held_out.clips else [])])
    speech, aim = corpus.for_calibration(contract, own), min(budget, contract.int8_aim)
    feeds, error_of = calibration.prepare(exact, speech, weights)
    gate = reference.build_gate_for(source, file)
    extremes = partial(calibration.extremes, exact, speech)

    for quantized, layers in candidates(graph, feeds, extremes, error_of, aim):
        content = quantized.SerializeToString()
        model = open_model(content, contract=exact.contract)
        verdict = gate.check(target, model, "int8", corpora)
        _hold_to_budget(verdict, budget)
        if verdict.passed:
            if set(ARITHMETIC).isdisjoint(layers.values()):
                if len(content) > (1 - _MIN_SAVING) * file.size:
                    raise GateError(
                        f"int8 gives {source} no useful saving: the best file that passes the gate "
                        f"has {len(content) / file.size:.0%} of its size and is no faster. {_KEEP}"
                    )
                verdict.notes.append("it still computes in float, so it is smaller but no faster")
            verdict.notes += reference.notes()
            checked = folder.CheckedFile(content, verdict, key, layers)
            folder.put_derived(target, checked, source, source_sha256)
            return verdict
        log.info("  this choice %s; keeping more precision", verdict.problems[0])
    problem = f"even at its safest it {verdict.problems[0]}"
    raise GateError(f"int8 gives {source} no useful saving: {problem}. {_KEEP}")


def _hold_to_budget(verdict: Verdict, budget: float) -> None:
    """A smaller budget is for the model's own threshold. The others keep the gate's limit."""
    for parity in verdict.parity if budget < MAX_FLIPS else ():
        if parity.corpus != corpus.NON_SPEECH and parity.flips > budget:
            flips = f"flips {percent(parity.flips)} of frame decisions (limit {budget * 100:g}%)"
            verdict.fail("flips", f"{flips} on the {parity.corpus} corpus", parity.corpus)
