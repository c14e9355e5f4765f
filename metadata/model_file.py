"""What a model file says about itself, whatever its format."""

from collections.abc import Mapping

from msgspec import Struct

from voxport.metadata.parity import Precision
from voxport.runtime.ports import ports
from voxport.signature import Signature

# Keys that voxport writes beside a contract's own.
SOURCE_KEY = "source_sha256"
FORM_KEY = "form"
PRODUCER_KEY = "exported_by"
REFERENCE_KEY = "reference_sha256"  # of the ONNX file that is its reference, if one is
RECIPE_KEY = "recipe"  # the name of the user's recipe
PRECISION_KEY = "precision"  # of a converted file, whose tensors may no longer show it


class ModelFile(Struct, frozen=True, kw_only=True, omit_defaults=True):
    format: str  # the name of its target
    size: int
    precision: Precision
    signature: Signature
    metadata: dict[str, str]
    opset: int | None = None
    ir_version: int | None = None
    platforms: list[str] = []
    toolkit_version: str | None = None


def is_sequence(signature: Signature, metadata: Mapping[str, str]) -> bool:
    """Whether one call takes a chunk of a recording."""
    if FORM_KEY in metadata:
        return metadata[FORM_KEY] == "sequence"
    # Many frames but one state: the first axis is time, not a batch.
    found = ports(signature)
    if not (found and found.states and signature.inputs[found.audio].shape):
        return False
    is_dynamic = isinstance(signature.inputs[found.audio].shape[0], str)
    return is_dynamic and all(signature.inputs[at].is_static for at in found.states)
