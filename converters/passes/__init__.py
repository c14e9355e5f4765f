"""Passes over any ONNX graph: simplifying, fixing shapes, and measuring what each layer loses."""
