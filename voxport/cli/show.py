from pathlib import Path
from typing import Annotated

import typer

import voxport
from voxport import console
from voxport.cli.shared import Json, print_json


def command(
    file: Annotated[Path, typer.Argument(help="A file of any target, or a model's name.")],
    json: Json = False,
) -> None:
    """Print a file's tensors and metadata, and what can load it."""
    shown = voxport.show(file)
    if json:
        print_json(shown)
        return
    from voxport.converters import target_of

    details, unmet, target = shown.file, shown.sherpa_onnx_unmet, target_of(shown.path)
    met = f"contract met{target.sherpa_note}"
    rows = [
        ("file", str(shown.path)),
        ("model", shown.model or "not one that voxport knows"),
        ("format", target.summary(details)),
        ("precision", details.precision),
        ("size", f"{details.size:,} bytes"),
        *(("input", str(tensor)) for tensor in details.signature.inputs),
        *(("output", str(tensor)) for tensor in details.signature.outputs),
        *(("metadata", f"{key}={value}") for key, value in details.metadata.items()),
        *([("runs in", ", ".join(shown.runtimes))] if shown.runtimes else []),
        *([("not loaded", shown.load_error)] if shown.load_error else []),
        ("sherpa-onnx", f"contract not met: {'; '.join(unmet)}" if unmet else met),
    ]
    if shown.record:
        rows += [("layer", f"{name}: {how}") for name, how in shown.record.layers.items()]
        if shown.record.compilation:
            rows.append(("compiled", str(shown.record.compilation)))
    for label, text in rows:
        console.paragraph(text, f"{label:<13}")
