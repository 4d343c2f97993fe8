"""`npu tune` for the Neural Engine: a Core ML model, edited where that helps the engine."""
