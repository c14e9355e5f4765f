"""One way to run a model at a precision."""

from collections.abc import Collection
from typing import NamedTuple

import onnx

MIN_SHARE = 0.5  # of the weights; with less, a file would be bf16 or int8 in name only


class Plan(NamedTuple):
    graph: onnx.ModelProto
    note: str = ""
    fp32_tensors: Collection[str] = ()
