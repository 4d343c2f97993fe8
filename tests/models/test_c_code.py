"""A whole quantised network as C."""

import pytest

from npu.compiler import compile
from support.qemu import assert_equal_on_qemu
from support.reference_models import reference_model


@pytest.mark.slow
@pytest.mark.parametrize("vtcm", ["2MiB", "512k"])
def test_resnet50_in_int8_equals_the_simulator(vtcm):
    path, inputs, _ = reference_model("resnet50-qdq")
    assert_equal_on_qemu(compile(path, "sm8650", vtcm=vtcm), inputs)
