"""An ONNX file as the reference model. It needs no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from voxport.exporters.recipe import Recipe, ReferenceModel
from voxport.exporters.sources import LocalFile
from voxport.extras import onnx_tools
from voxport.metadata.contract import Contract
from voxport.metadata.manifest import Credit
from voxport.metadata.model_file import is_sequence
from voxport.metadata.model_files import hash_model_files
from voxport.runtime.runner import OnnxRunner
from voxport.signature import Form

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True, kw_only=True)
class OnnxRecipe(Recipe):
    def tools(self) -> dict[str, str]:
        return onnx_tools()

    def fingerprint(self) -> str:
        return self.source.sha256


def onnx_recipe(path: Path, contract: Contract) -> OnnxRecipe:
    sha256 = hash_model_files([path])
    source = LocalFile(model=contract.name, path=str(path), sha256=sha256, credit=Credit())
    return OnnxRecipe(
        contract=type(contract),
        reference_name="an ONNX file",
        source=source,
        load=lambda file: onnx_reference(file, contract, OnnxRunner(file)),
    )


def torch_free(recipe: Recipe) -> OnnxRecipe:
    """A stock model's recipe for the base install."""
    assert recipe.without_torch
    load, name = recipe.without_torch
    source = replace(recipe.source, note="")  # which is about the PyTorch model
    return OnnxRecipe(contract=recipe.contract, source=source, load=load, reference_name=name)


def upstream_onnx(
    path: Path, contract: Contract, export: Callable[[Form], onnx.ModelProto]
) -> ReferenceModel:
    """Upstream's own ONNX file as the reference of the graphs that we write."""
    runner = OnnxRunner(path)
    return ReferenceModel(
        contract, runner.run, export, simplify=False, file_signature=runner.signature
    )


def onnx_reference(path: Path, contract: Contract, runner: OnnxRunner) -> ReferenceModel:
    from voxport.graph import float_tensors
    from voxport.metadata import onnx_file

    graph = onnx_file.load(path)
    return ReferenceModel(
        contract,
        runner.run,
        lambda form: graph,
        parameters={str(place): tensor for place, tensor in enumerate(float_tensors(graph))},
        simplify=False,
        file_signature=runner.signature,
        sequence=is_sequence(runner.signature, runner.metadata),
    )
