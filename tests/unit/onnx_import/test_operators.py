"""Each converter against onnxruntime, in the modes and at the sizes that the standard's own cases leave out."""

import itertools

import numpy as np
import pytest

from npu.compiler.frontends.onnx import import_onnx
from npu.dialects.errors import NpuError
from support.compiled import checked
from support.onnx_graphs import Net, assert_imports_right, op_names, run_nn


def convert(op_type, *inputs, opset=20, outputs=1, **attributes):
    """Check one node and give the ops it becomes. A tuple is the shape of a random input; the rest are constants."""
    net = Net(opset)
    names = [net.input(f"x{i}", x) if isinstance(x, tuple) else x for i, x in enumerate(inputs)]
    results = net.op(op_type, *names, outputs=outputs, **attributes)
    return op_names(assert_imports_right(net.model(*np.atleast_1d(results)), net.sample))


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 4, 11), (6, 2, 3), {"group": 2, "pads": [2, 1], "strides": [2], "dilations": [2]}),
        ((1, 4, 9, 8), (4, 1, 3, 2), {"group": 4, "auto_pad": "SAME_LOWER", "strides": [2, 3]}),
        ((1, 3, 9, 8), (5, 3, 4, 4), {"auto_pad": "SAME_UPPER"}),
        ((2, 2, 7, 6, 5), (3, 2, 3, 2, 2), {"pads": [1, 0, 1, 2, 1, 0], "strides": [2, 1, 2], "dilations": [2, 1, 1]}),
    ],
)
def test_convolution(image, filters, attributes):
    assert "add" not in convert("Conv", image, filters, filters[:1], **attributes)


@pytest.mark.parametrize(("size", "stride", "dilation"), list(itertools.product((1, 2, 3, 4), (1, 2, 3), (1, 2))))
def test_transposed_convolution(size, stride, dilation):
    attributes = {"strides": [stride, 2], "dilations": [dilation, 1], "output_padding": [stride - 1, 0]}
    ops = convert(
        "ConvTranspose", (2, 4, 5, 4), (4, 3, size, 3), (6,), group=2, pads=[size // 2, 3, 1, 0], **attributes
    )
    assert ops.count("conv") == 1


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(("ceil_mode", "pad", "stride"), list(itertools.product((0, 1), (0, 1), (1, 2, 3))))
def test_pooling(op_type, ceil_mode, pad, stride):
    attributes = {"kernel_shape": [3, 2], "pads": [pad] * 4, "strides": [stride] * 2, "ceil_mode": ceil_mode}
    for counting in [{"count_include_pad": 0}, {"count_include_pad": 1}] if op_type == "AveragePool" else [{}]:
        convert(op_type, (1, 2, 8, 7), **attributes, **counting)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("size", [[10, 18], [20, 6], [7, 4], [2, 24]])
def test_resize(mode, coordinates, size):
    convert("Resize", (1, 2, 5, 6), "", "", [1, 2, *size], mode=mode, coordinate_transformation_mode=coordinates)


def test_upsampling_by_a_whole_factor_needs_no_gather():
    scales = [1.0, 1.0, 2.0, 3.0]
    assert convert("Resize", (1, 2, 5, 6), "", scales) == ["repeat"]
    assert convert("Upsample", (1, 2, 5, 6), scales, opset=9) == ["repeat"]
    assert "gather" not in convert("Resize", (1, 2, 5, 6), "", scales, mode="linear")
    assert "gather" not in convert("Resize", (1, 2, 5, 6), scales, mode="linear", opset=10)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    convert("Pad", (2, 5, 6), [0, 3, 0, 1, 1, 2], mode=mode)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bqc,bchw->bqhw", [(2, 3, 4), (2, 4, 5, 6)]),
        ("abcd,cde->abe", [(2, 3, 4, 5), (4, 5, 6)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i,j->ij", [(3,), (4,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->j", [(3, 3, 2), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    convert("Einsum", *shapes, equation=equation)


@pytest.mark.parametrize(("start", "end", "step"), [(-1, -99, -1), (7, 1, -3), (99, 0, -2), (1, 2**62, 2), (-99, 3, 1)])
def test_slice(start, end, step):
    convert("Slice", (3, 9), [start], [end], [-1], [step])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "expected"),
    [
        ("Softmax", [(2, 3, 4)], {"opset": 11}, ["softmax"]),
        ("Gelu", [(2, 8)], {"approximate": "tanh"}, ["gelu"]),
        ("LayerNormalization", [(2, 3, 4), (4,), (4,)], {}, ["layer_norm", "mul", "add"]),
        ("RMSNormalization", [(2, 3, 4), (4,)], {"opset": 23}, ["rms_norm", "mul"]),
        ("InstanceNormalization", [(1, 2, 3, 4), [1.0, 2.0], [3.0, 4.0]], {}, ["layer_norm", "mul", "add"]),
        ("BatchNormalization", [(1, 2, 3, 4), *[[1.0, 2.0]] * 4], {}, ["mul", "add"]),
        ("Gemm", [(2, 3), np.eye(4, 3, dtype="f"), (4,)], {"transB": 1, "alpha": 2.0}, ["matmul"]),
        ("GlobalAveragePool", [(1, 2, 3, 4)], {}, ["reduce"]),
        ("AveragePool", [(1, 2, 3, 4)], {"kernel_shape": [3, 4]}, ["reduce"]),
        ("Gather", [(2, 5), -2], {"axis": 1}, ["slice", "reshape"]),
        ("Tile", [(1, 5), [3, 1]], {}, ["broadcast"]),
        ("ScatterND", [(5, 2), [[1], [2]], (2, 2)], {}, ["pad", "select"]),
    ],
)
def test_the_forms_that_later_passes_rely_on(op_type, inputs, attributes, expected):
    assert convert(op_type, *inputs, **attributes) == expected


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize(("direction", "count"), [("reverse", 1), ("bidirectional", 2)])
def test_recurrent(op_type, gates, direction, count):
    weights = (count, 3 * gates, 4), (count, 3 * gates, 3), (count, 6 * gates)
    convert(op_type, (5, 2, 4), *weights, "", (count, 2, 3), outputs=2, direction=direction, hidden_size=3)


@pytest.mark.parametrize(("op_type", "indices"), [("GatherElements", [[0, 4]]), ("GatherND", [[0, 4]])])
def test_an_index_outside_its_axis_does_not_read_a_neighbour(op_type, indices):
    net = Net()
    axis = {"axis": 1} if op_type == "GatherElements" else {}
    y = net.op(op_type, net.input("x", (3, 4)), net.input("i", np.array(indices)), **axis)
    with pytest.raises(NpuError, match="outside a table"):
        run_nn(import_onnx(net.model(y)), net.sample)


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
def test_sequences_of_differing_lengths(op_type):
    gates = 3 * (4 if op_type == "LSTM" else 3)
    weights, lengths = ((2, gates, 4), (2, gates, 3), (2, 2 * gates)), np.array([5, 2], np.int32)
    convert(op_type, (5, 2, 4), *weights, lengths, outputs=2, direction="bidirectional", hidden_size=3)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
@pytest.mark.parametrize(
    ("op_type", "indices", "updates"),
    [("ScatterElements", (7, 3), (7, 3)), ("ScatterElements", (70, 2), (70, 2)), ("ScatterND", (2, 35, 1), (2, 35, 4))],
)
def test_scatter_at_computed_indices(op_type, indices, updates, reduction):
    net = Net()
    x, at = net.input("x", (9, 4)), net.input("at", net.rng.integers(-9, 9, indices))
    y = net.op(op_type, x, at, net.input("updates", updates), reduction=reduction)
    checked(net.model(y), net.sample, precision="keep")


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices(storage_order):
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 3], "ceil_mode": 1}
    convert("MaxPool", (2, 3, 8, 7), outputs=2, storage_order=storage_order, **window)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing(mode):
    convert("Resize", (1, 2, 23, 8), "", "", [1, 2, 5, 11], mode=mode, antialias=1, exclude_outside=1)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding, align_corners):
    convert("GridSample", (2, 3, 6, 5), (2, 4, 7, 2), mode=mode, padding_mode=padding, align_corners=align_corners)


@pytest.mark.parametrize("op_type", ["Atan", "Asinh"])
def test_inverse_functions_over_many_sizes(op_type):
    net = Net()
    x = net.input("x", np.outer([-1, 0, 1], np.logspace(-20, 30, 400)).astype("f"))
    model = net.model(net.op(op_type, x, name="y"))
    expected = getattr(np, f"arc{op_type[1:]}")(net.sample["x"].astype(float))
    np.testing.assert_allclose(run_nn(import_onnx(model), net.sample)["y"], expected, rtol=1e-6)


def test_open_sizes_without_a_name_need_not_be_equal():
    net = Net()
    model = net.model(net.op("Relu", net.input("x", (2, 3, 5, 7), [-1, 3, "?", "?"])))
    assert_imports_right(model, net.sample, shapes={"x": (2, 3, 5, 7)})


@pytest.mark.parametrize("upper", [0, 1])
def test_the_diagonal_of_trilu_may_be_data(upper):
    net = Net()
    model = net.model(net.op("Trilu", net.input("x", (2, 4, 5)), net.input("k", np.array(-1)), upper=upper))
    checked(model, net.sample, precision="keep")


@pytest.mark.parametrize(("length", "stepwise"), [(64, True), (70_000, False)])
def test_fp16_softmax_rounds_each_step_unless_its_sum_could_overflow(length, stepwise):
    net = Net()
    model = net.model(net.op("Softmax", net.input("x", net.random(2, length, scale=0.01).astype(np.float16))))
    (op,) = (op for op in assert_imports_right(model, net.sample, least_db=55).walk() if op.name == "nn.softmax")
    assert op.operator.stepwise == stepwise
