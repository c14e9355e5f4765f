"""A target for the tests: an ONNX file that is compressed."""

import gzip

from msgspec.structs import replace

from voxport.converters.target import Target
from voxport.runtime.runner import OnnxRunner


class Compressed:
    ending, precision, key = ".gz", "fp32", "gzip"

    def build(self, source, file):
        content = source.graph.SerializeToString()
        return gzip.compress(content), source.check(file, OnnxRunner(content), self.precision)


class GzipTarget(Target):
    name, suffix, runtime = "gzip", ".gz", "onnxruntime, unpacked"

    def describe(self, path):
        import onnx

        from voxport.metadata import onnx_file

        model = onnx.load_from_string(gzip.decompress(path.read_bytes()))
        return replace(onnx_file.describe(model), format=self.name)

    def open(self, path, threads, npu_core):
        return OnnxRunner(gzip.decompress(path.read_bytes()), threads)

    def variants(self, options):
        return [Compressed()]


GZIP = GzipTarget()
