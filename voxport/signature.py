"""The names, types and shapes of a model's inputs and outputs."""

from typing import Literal

from msgspec import Struct

# A model's graphs: for one frame or window a call, for many of them a call, and static for an NPU.
type Form = Literal["single", "sequence", "npu"]


class Tensor(Struct, frozen=True):
    name: str
    shape: tuple[int | str, ...]  # a string names a dynamic axis
    dtype: str = "float32"

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} [{','.join(map(str, self.shape))}]"


class Signature(Struct, frozen=True):
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.inputs + self.outputs
