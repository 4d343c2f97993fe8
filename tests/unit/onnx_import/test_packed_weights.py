"""Weight-only quantization: the values are onnxruntime's, and only the stored bytes are loaded."""

import ml_dtypes
import numpy as np
import pytest

from npu.compiler import NpuError, compile
from npu.compiler.frontends.onnx import import_onnx
from npu.dialects import nn
from npu.dialects.ir import entry
from support.compiled import checked
from support.onnx_graphs import Net, assert_imports_right, reference, snr_db

ROWS, COLUMNS, BLOCK = 4000, 256, 32


def check(net, y, stored_bytes, vtcm="1MiB"):
    model = net.model(y)
    assert_imports_right(model, net.sample, least_db=60)
    program = compile(model, "sm8650", vtcm=vtcm)
    assert snr_db(program.run(net.sample)[y], reference(model, net.sample)[y]) > 55
    assert program.report["fits"]
    assert 0.9 < (program.report["ddr_read_bytes"] - net.sample["x"].nbytes) / stored_bytes < 1.05


def scales(net, *shape, dtype=np.float32):
    return net.rng.uniform(0.002, 0.01, shape).astype(dtype)


def codes(net, shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return net.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.mark.parametrize("depth", [512, 500, 499])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
def test_blocked_dequantize(dtype, depth):
    net, blocks = Net(opset=21), (-(-depth // BLOCK), COLUMNS)
    parts = codes(net, (depth, COLUMNS), dtype), scales(net, *blocks), codes(net, blocks, dtype)
    y = net.op("MatMul", net.input("x", (3, depth)), net.op("DequantizeLinear", *parts, axis=0, block_size=BLOCK))
    check(net, y, parts[0].size * ml_dtypes.iinfo(dtype).bits // 8 + parts[1].nbytes + parts[2].size)


@pytest.mark.parametrize("real", [np.float32, np.float16])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
def test_a_transposed_weight_with_a_scale_for_each_channel(dtype, real):
    net = Net(opset=21)
    weight = net.op("DequantizeLinear", codes(net, (COLUMNS, 512), dtype), scales(net, COLUMNS, dtype=real), axis=0)
    y = net.op("Gemm", net.input("x", net.random(3, 512).astype(real)), weight, transB=1)
    check(net, y, COLUMNS * 512 * ml_dtypes.iinfo(dtype).bits // 8)


def test_a_convolution():
    net = Net(opset=21)
    filters = net.op("DequantizeLinear", codes(net, (64, 64, 3, 3), np.int8), scales(net, 64), axis=0)
    check(net, net.op("Conv", net.input("x", (1, 64, 8, 8)), filters), 64 * 64 * 9)


@pytest.mark.parametrize(("depth", "vtcm"), [(512, "1MiB"), (470, "1MiB"), (2048, "256KiB")])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_matmul_n_bits(bits, symmetric, depth, vtcm):
    net, blocks = Net(), -(-depth // BLOCK)
    weight, scale = codes(net, (COLUMNS, blocks, BLOCK * bits // 8), np.uint8), scales(net, COLUMNS, blocks)
    zero_points = "" if symmetric else codes(net, (COLUMNS, -(-blocks * bits // 8)), np.uint8)
    operands = net.input("x", (1, 3, depth)), weight, scale, zero_points, "", net.random(COLUMNS)
    y = net.op("MatMulNBits", *operands, domain="com.microsoft", K=depth, N=COLUMNS, bits=bits, block_size=BLOCK)
    check(net, y, weight.nbytes + scale.nbytes + (0 if symmetric else scale.size), vtcm)


def check_table(net, y, most_bytes_each):
    """The floats of the table are neither stored nor loaded."""
    model = net.model(y)
    module = assert_imports_right(model, net.sample)
    stored = [op.value.spec.nbytes for op in entry(module).body.ops if isinstance(op, nn.ConstantOp)]
    assert max(stored) <= most_bytes_each * ROWS * COLUMNS
    program = checked(model, net.sample, least_db=55)
    assert program.report["ddr_read_bytes"] < ROWS * COLUMNS / 100


@pytest.mark.parametrize(
    ("dtype", "scale_shape", "attributes"),
    [
        (np.uint8, (), {}),
        (np.int8, (ROWS,), {"axis": 0}),
        (np.int8, (COLUMNS,), {"axis": 1}),
        (np.int8, (ROWS, 6), {"axis": 1, "block_size": 48}),
        (ml_dtypes.int4, (ROWS, COLUMNS // BLOCK), {"axis": 1, "block_size": BLOCK}),
    ],
)
def test_a_quantized_table(dtype, scale_shape, attributes):
    net = Net(opset=21)
    parameters = scales(net, *scale_shape), codes(net, scale_shape, dtype)
    table = net.op("DequantizeLinear", codes(net, (ROWS, COLUMNS), dtype), *parameters, **attributes)
    check_table(net, net.op("Gather", table, net.input("ids", net.rng.integers(-ROWS, ROWS, (2, 3)))), 1.2)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 4), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)])
def test_gather_block_quantized(dtype, bits, symmetric):
    net, blocks, each = Net(opset=21), COLUMNS // BLOCK, 8 // bits if dtype is np.uint8 else 1
    zero_points = "" if symmetric else codes(net, (ROWS, blocks // each), dtype)
    ids = net.input("ids", net.rng.integers(0, ROWS, (2, 3)))
    operands = codes(net, (ROWS, COLUMNS // each), dtype), ids, scales(net, ROWS, blocks), zero_points
    y = net.op("GatherBlockQuantized", *operands, domain="com.microsoft", bits=bits, block_size=BLOCK)
    check_table(net, y, 1 / each)


def test_quantizing_to_four_bits_is_refused():
    net = Net(opset=21)
    y = net.op("QuantizeLinear", net.input("x", (4, 4)), 0.1, np.zeros((), ml_dtypes.int4))
    with pytest.raises(NpuError, match="4-bit integers are supported only"):
        import_onnx(net.model(y))


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatter_with_computed_indices(reduction):
    net = Net()
    indices = net.input("indices", np.array([[0, -1], [2, 1], [3, 0]]))
    y = net.op(
        "ScatterElements", net.input("x", (3, 4)), indices, net.input("new", (3, 2)), axis=1, reduction=reduction
    )
    assert_imports_right(net.model(y), net.sample)
