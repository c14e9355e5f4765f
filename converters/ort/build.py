"""One ORT file with the list of its operators, checked in onnxruntime."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime

from voxport.converters.ort import container
from voxport.converters.ort.tools import format_tools
from voxport.converters.target import Content
from voxport.errors import as_input_error
from voxport.metadata import onnx_file
from voxport.metadata.model_file import PRECISION_KEY
from voxport.metadata.parity import Precision
from voxport.runtime.runner import OnnxRunner, cpu_session
from voxport.verify.conversion_checks import ConversionSource
from voxport.verify.verdict import Verdict


class OrtVariant:
    ending, key = ".ort", container.FORMAT
    precision: Precision = "fp32"  # nothing is calibrated: a file keeps its ONNX file's precision

    def build(self, source: ConversionSource, file: Path) -> tuple[Content, Verdict]:
        precision, graph = onnx_file.describe(source.graph).precision, onnx.ModelProto()
        graph.CopyFrom(source.graph)
        onnx_file.with_metadata(graph, source.metadata | {PRECISION_KEY: precision})
        with tempfile.TemporaryDirectory() as folder:
            model, operators = Path(folder, "model.ort"), Path(folder, "operators.config")
            with as_input_error(f"onnxruntime cannot convert the graph of {file}", Exception):
                _save(graph, model)
            format_tools().create_config_from_models([model], operators, False)
            content, lines = model.read_bytes(), operators.read_bytes().splitlines(keepends=True)
        # The comments name the temporary file.
        listed = b"".join(line for line in lines if not line.startswith(b"#"))
        verdict = source.check(file, OnnxRunner(content), precision)
        return {file: content, container.operators_path(file): listed}, verdict


def _save(graph: onnx.ModelProto, path: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    # The next level lays the weights out for this very CPU, and the file would run on no other.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    cpu_session(graph.SerializeToString(), options)
