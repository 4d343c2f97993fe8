"""The parts of `npu check`: why a model is rejected, where its cycles go, and how it compares with a baseline."""
