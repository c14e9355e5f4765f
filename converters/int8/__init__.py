"""int8 files for onnxruntime."""
