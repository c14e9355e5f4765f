"""Array types, and the ranges that numbers from a file's metadata must keep to."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta
from numpy.typing import NDArray

type Array = NDArray[Any]
type Weights = Mapping[str, Array]
type Positive = Annotated[int, Meta(gt=0, le=10_000_000)]
