"""What leaves the package: predictions as a table, a model for timm or ONNX, and a store as image folders."""
