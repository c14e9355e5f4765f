"""What a file is, and what can load it."""

from pathlib import Path

from msgspec import Struct

from voxport.arguments import PathLike
from voxport.build import folder
from voxport.build.models import model_file
from voxport.build.opening import describe_file, sherpa_misreads, sherpa_unmet
from voxport.converters import target_of
from voxport.exporters.recognition import recognise
from voxport.metadata.manifest import FileRecord
from voxport.metadata.model_file import ModelFile
from voxport.storage import sha256_of


class Shown(Struct, frozen=True, kw_only=True):
    path: Path
    file: ModelFile
    model: str | None
    runtimes: list[str]
    load_error: str | None  # why the usual runtime does not load it
    sherpa_onnx_unmet: list[str]  # empty when sherpa-onnx's contract is met
    record: FileRecord | None  # from a manifest beside the file, if its hash matches


def show(file: PathLike) -> Shown:
    """Describes a file. A model's folder or name stands for its model.onnx."""
    path = Path(file) if Path(file).is_file() else model_file(Path(file))
    described = describe_file(path)
    contract, unmet = recognise(described.signature, described.metadata), sherpa_unmet(described)
    unmet += sherpa_misreads(described, contract) if contract and contract.sherpa_forms else []
    runtimes, refusal = target_of(path).loaders(path, described)
    if not refusal:
        runtimes += ["voxport"] * (contract is not None) + ["sherpa-onnx"] * (not unmet)
    elif not unmet:
        unmet = [refusal]
    record = folder.record_of(path)
    return Shown(
        path=path,
        file=described,
        model=contract.name if contract else None,
        runtimes=runtimes,
        load_error=refusal,
        sherpa_onnx_unmet=unmet,
        record=record if record and record.sha256 == sha256_of(path) else None,
    )
