"""Reference models in w8a16, as onnxruntime's QNN quantiser writes them: the share on HMX, and the agreement.

python benchmarks/sixteen_bits.py [MODEL.onnx ...]      each beside its MODEL.inputs.npz
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from agreement import worst_db
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

from npu.compiler import compile
from npu.dialects import tile, vtcm

MASK_LEVEL = -100.0
"""A mask of -3.4e38 would take the whole range of its 16 bits, and leave every score the same."""


class _Once(CalibrationDataReader):
    def __init__(self, sample):
        self.samples = iter([sample])

    def get_next(self):
        return next(self.samples, None)


def quantized(source, sample, path):
    model = onnx.load(source)
    for tensor in (a.t for node in model.graph.node if node.op_type == "Constant" for a in node.attribute):
        if tensor.data_type == onnx.TensorProto.FLOAT and (array := onnx.numpy_helper.to_array(tensor)).min() < -1e30:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.maximum(array, np.float32(MASK_LEVEL))))
    onnx.save(model, path)
    types = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QInt8}
    quantize(path, path, get_qnn_qdq_config(path, _Once(sample), per_channel=True, **types))
    return path


def reference(path, sample):
    """Without optimization, which would fuse some products into kernels that round their operands to 8 bits."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, sample), strict=True))


def matrix_share(module):
    kernels, macs = tile.kernels(module), {tile.MATRIX: 0, tile.VECTOR: 0}
    for kernel in (kernels[op.kernel] for op in module.walk() if isinstance(op, vtcm.KernelStep)):
        macs[kernel.engine] += sum(op.operator.macs(*op.operand_specs) for op in kernel.compute_ops)
    return macs[tile.MATRIX] / sum(macs.values())


def main():
    for source in map(Path, sys.argv[1:]):
        sample = dict(np.load(source.with_suffix(".inputs.npz")))
        with tempfile.TemporaryDirectory() as folder:
            path = quantized(source, sample, Path(folder, source.name))
            program = compile(path, "sm8650", shapes={name: array.shape for name, array in sample.items()})
            expected = reference(path, sample)
            print(
                f"{source.stem}: {matrix_share(program.module):.1%} of MACs on HMX, "
                f"{worst_db(program.run(sample), expected):.1f} dB from onnxruntime, which is "
                f"{worst_db(expected, reference(source, sample)):.1f} dB from float; "
                f"{program.report['latency_s']['expected'] * 1e3:.2f} ms modelled"
            )


if __name__ == "__main__":
    main()
