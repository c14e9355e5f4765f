"""A .rknn file on a board's NPU."""

from collections.abc import Sequence
from pathlib import Path

from voxport.arrays import Array
from voxport.converters.rknn import container, librknnrt
from voxport.converters.rknn.platforms import PLATFORMS, explain_unsupported_runtime
from voxport.errors import InputError, VoxportError


class RknnRunner:
    def __init__(self, path: Path, core: str = "auto") -> None:
        file = container.read(path)
        self.signature, self.metadata, self._path = file.signature, file.metadata, path
        chip = " or ".join(file.platforms)
        if reason := explain_unsupported_runtime(file.platforms):
            raise InputError(f"voxport cannot run {path.name}: {reason}.")
        known = (PLATFORMS[name] for name in file.platforms if name in PLATFORMS)
        cores = max((platform.cores for platform in known), default=1)
        choices = ["auto", *map(str, range(cores)), "all"] if cores > 1 else ["auto"]
        if core not in choices:
            raise InputError(f"`npu_core` on {chip} takes {', '.join(choices)}, not {core!r}.")
        try:
            self._context = librknnrt.NpuContext(path.read_bytes(), librknnrt.CORE_MASKS[core])
        except librknnrt.LibraryLoadError as error:
            raise InputError(
                f"{path.name} runs only on an {chip} board, with Rockchip's librknnrt.so installed "
                f"({error}). On this machine, use the ONNX file."
            ) from error
        except librknnrt.CallError as error:
            version = (file.toolkit_version or "").split("(")[0]
            remedy = {
                librknnrt.INVALID_MODEL: "The runtime rejects the file. If the file is intact, "
                f"replace the board's librknnrt.so with version {version} or later",
                librknnrt.DRIVER_MISMATCH: "Update the board's NPU driver to match librknnrt.so",
                librknnrt.PLATFORM_MISMATCH: f"The file is for {chip}, and this is another chip",
            }.get(error.code, f"It needs an {chip} board and access to the NPU device")
            raise VoxportError(f"could not start {path.name}: {error}. {remedy}.") from error

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            outputs = self._context.run(inputs)
        except librknnrt.CallError as error:
            raise VoxportError(f"the NPU failed to run {self._path.name}: {error}.") from error
        return [
            output.reshape(tensor.shape)  # type: ignore[arg-type]
            for output, tensor in zip(outputs, self.signature.outputs, strict=True)
        ]
