"""Building blocks of an ONNX export, with which each model family writes its own graph."""
