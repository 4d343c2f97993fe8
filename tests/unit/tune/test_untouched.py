"""What no form touches comes back exactly as it was, around a stem that is rewritten."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, compose, helper

from npu.compiler import tune
from npu.compiler.editing.document import workspace
from npu.compiler.editing.opening import open_model
from support import case_graphs
from support.onnx_graphs import Net, reference, snr_db, typed


def stem(net):
    return net.conv(net.input("picture", (1, 3, 96, 96)), 3, 4, 5, strides=[2, 2], name="stem")


def beside_a_stem(model, inputs):
    net = Net()
    extra = compose.add_prefix_graph(typed(net.model(stem(net)), net.sample).graph, "extra/")
    for field in ("node", "initializer", "input", "output"):
        getattr(model.graph, field).extend(getattr(extra, field))
    return model, {**inputs, "extra/picture": net.sample["picture"]}


@pytest.fixture
def tuned(tmp_path):
    def run(model, inputs, **options):
        onnx.save(model, tmp_path / "model.onnx")
        report = tune(tmp_path / "model.onnx", tmp_path / "out.onnx", "sm8650", effort=0, **options).report
        assert [rewrite["name"] for rewrite in report["rewrites"]] == ["block-stems"]
        result = onnx.load(tmp_path / "out.onnx")
        others = [node for node in model.graph.node if not node.name.endswith("stem")]
        assert [node for node in result.graph.node if "stem" not in node.name] == others
        for side in ("input", "output"):
            assert [x.name for x in getattr(result.graph, side)] == [x.name for x in getattr(model.graph, side)]
        assert (result.metadata_props, result.opset_import) == (model.metadata_props, model.opset_import)
        if inputs:
            actual = reference(result, inputs)
            assert all(snr_db(actual[name], x) > 110 for name, x in reference(model, inputs).items())
        return result

    return run


@pytest.mark.parametrize("case", ["tiled_map", "empty_cache", "topk_head", "branch_on_rate", "scattered_cache"])
def test_nodes_ports_and_metadata(case, tuned):
    tuned(*beside_a_stem(*getattr(case_graphs, case)()))


def test_four_bit_weights_keep_their_type(tuned):
    model, inputs = beside_a_stem(*case_graphs.a16w4_mlp(4))
    narrow = [x for x in model.graph.initializer if x.data_type == TensorProto.INT4]
    assert narrow and narrow == [x for x in tuned(model, inputs).graph.initializer if x.data_type == TensorProto.INT4]


@pytest.mark.parametrize("kind", ["Reciprocal", "Atan", "Asin"])
def test_a_quantized_function_stays_one_node(kind, tuned):
    net = Net()

    def rounded(x):
        pair = np.float32(0.003), np.uint8(0)
        return net.op("DequantizeLinear", net.op("QuantizeLinear", x, *pair), *pair)

    tuned(net.model(stem(net), rounded(net.op(kind, rounded(net.input("x", (2, 8)))))), net.sample)


def test_an_empty_input_may_be_given_by_its_shape(tuned):
    model, inputs = beside_a_stem(*case_graphs.empty_cache())
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    tuned(model, inputs, shapes={"past": (1, 0, 4)})


def test_an_output_that_is_listed_twice(tuned):
    net = Net()
    tuned(net.model(stem(net), "stem"), None)


def test_a_detector_is_tuned_up_to_its_suppression(tuned):
    net = Net()
    boxes = net.op("Reshape", stem(net), [1, -1, 4])
    scores = net.op("Transpose", net.op("Sigmoid", boxes), perm=[0, 2, 1])
    picked = net.op("NonMaxSuppression", boxes, scores, [5], [0.5])
    tuned(net.model(net.op("Gather", boxes, net.op("Gather", picked, 2, axis=1), axis=1)), net.sample)


def test_a_stem_behind_a_node_of_another_domain(tuned):
    net = Net()
    x = net.op("Demosaic", net.input("raw", (1, 1, 96, 96)), domain="com.example", name="colours")
    model = net.model(net.conv(x, 3, 4, 5, strides=[2, 2], name="stem"))
    model.graph.value_info.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, (1, 3, 96, 96)))
    tuned(model, None)


def test_large_weights_go_beside_the_model(tmp_path):
    model, inputs = case_graphs.tiled_map()
    onnx.save(model, tmp_path / "model.onnx")
    with workspace() as space:
        open_model(tmp_path / "model.onnx", space).document.save(tmp_path / "out.onnx", most_inline_bytes=0)
    assert (tmp_path / "out.onnx").stat().st_size < (tmp_path / "out.onnx.data").stat().st_size
    np.testing.assert_equal(reference(tmp_path / "out.onnx", inputs), reference(model, inputs))
