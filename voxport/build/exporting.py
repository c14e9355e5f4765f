"""From a reference model to fp32 files that have passed the gate."""

import logging
from pathlib import Path

import voxport
from voxport.build import exported, folder, keys
from voxport.build.opening import open_model
from voxport.build.reference import Reference
from voxport.metadata.manifest import SEQUENCE, SINGLE, Manifest, name_at_rate
from voxport.metadata.model_file import FORM_KEY, PRODUCER_KEY, SOURCE_KEY
from voxport.signature import Form
from voxport.verify.verdict import Verdict

log = logging.getLogger(__name__)
_MAX_SIMPLIFIED_BYTES = 200_000_000
_FILES: dict[Form, str] = {"single": SINGLE, "sequence": SEQUENCE}


def export_model(reference: Reference, target: Path) -> list[Verdict]:
    folder.require_ours(target)
    recipe = reference.recipe
    key = keys.build_key((), recipe.fingerprint(), reference.source, reference.tools)
    forms = {_FILES[form]: (reference, form) for form in recipe.contract.forms}
    for rate in recipe.contract.other_rates if reference.is_stock else ():
        forms[name_at_rate(rate)] = reference.at_rate(rate), "single"
    current = [verdict for name in forms if (verdict := folder.up_to_date(target / name, key))]
    if len(current) == len(forms) and folder.is_described(target):
        log.info("%s is up to date", target)
        exported.remember(target)
        return current

    files = {}
    for name, (network, form) in forms.items():
        log.info("Exporting %s", target / name)
        content = _graph(network, form)
        model = open_model(content)
        verdict = network.gate.check(target / name, model, "fp32", network.corpora(model, ()))
        if not verdict.passed:
            raise verdict.error()
        files[name] = folder.CheckedFile(content, verdict, key, reference=recipe.reference_name)
    tools = {"voxport": voxport.__version__, **reference.tools}
    header = Manifest(model=recipe.name, source=reference.source, tools=tools, files={})
    folder.put_export(target, header, files)
    exported.remember(target)
    return [checked.verdict for checked in files.values()]


def _graph(reference: Reference, form: Form) -> bytes:
    # Slow imports, which a build that is up to date does without.
    from voxport.graph import remove_annotations
    from voxport.metadata.onnx_file import with_metadata

    recipe, source = reference.recipe, reference.source
    graph = reference.model.export(form)
    remove_annotations(graph)
    metadata = {
        **{entry.key: entry.value for entry in graph.metadata_props},
        **reference.contract.metadata(),
        "model_author": source.credit.author,
        "license": source.credit.licence,
        SOURCE_KEY: source.sha256,
        FORM_KEY: form,
        PRODUCER_KEY: "voxport",
        **recipe.metadata(),
    }
    # The simplifier takes minutes over a very large graph, and onnxruntime folds what it would.
    if reference.model.simplify and graph.ByteSize() < _MAX_SIMPLIFIED_BYTES:
        from voxport.converters.passes.simplify import simplify

        graph = simplify(graph)
    return bytes(with_metadata(graph, metadata).SerializeToString())
