"""Networks that were trained elsewhere: a TorchScript or ONNX file, and a ``model.json`` that its user writes."""
