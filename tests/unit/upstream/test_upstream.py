"""Upstream IR, as `mlir-opt` prints it, gives the values that MLIR's own runner gives."""

import operator
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS

from npu.compiler import compile, load
from npu.dialects.ir import entry, input_names
from npu.dialects.tensors import spec_of
from support.needs import missing

TO_LLVM = (
    "inline,convert-elementwise-to-linalg,arith-expand,"
    "one-shot-bufferize{bufferize-function-boundaries},convert-linalg-to-loops,expand-strided-metadata,lower-affine,"
    "convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"
)


def tool(name, *arguments, text):
    if not (program := shutil.which(f"{name}-22")):
        missing(f"needs {name}-22, from Debian's mlir-22-tools")
    return subprocess.run([program, *arguments], input=text, text=True, check=True, stdout=subprocess.PIPE).stdout


def run_with_mlir(text, function, inputs):
    types, (result,) = list(map(str, function.function_type.inputs)), function.function_type.outputs
    constants = [
        f'%{i} = arith.constant dense<"0x{array.tobytes().hex()}"> : {types[i]}' for i, array in enumerate(inputs)
    ]
    driver = f"""
    func.func private @printMemrefF32(tensor<*xf32>)
    func.func @driver() {{
      {" ".join(constants)}
      %y = call @main({", ".join(f"%{i}" for i in range(len(inputs)))}) : ({", ".join(types)}) -> {result}
      %any = tensor.cast %y : {result} to tensor<*xf32>
      call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
      return
    }}"""
    lowered = tool("mlir-opt", f"--pass-pipeline=builtin.module({TO_LLVM})", text=text + driver)
    folder = Path(shutil.which("mlir-runner-22")).resolve().parents[1] / "lib"
    libraries = ",".join(str(next(folder.glob(f"libmlir_{name}.so*"))) for name in ("runner_utils", "c_runner_utils"))
    printed = tool("mlir-runner", "-e=driver", "--entry-point-result=void", f"--shared-libs={libraries}", text=lowered)
    return np.array(re.findall(r"[^\[\],\s]+", printed.partition("data =")[2]), np.float32)


@pytest.mark.parametrize("source", sorted(Path(__file__).parent.glob("*.mlir")), ids=lambda path: path.stem)
def test_values_are_those_of_mlir(source, tmp_path):
    generic, text = tmp_path / "generic.mlir", source.read_text()
    generic.write_text(tool("mlir-opt", "--mlir-print-op-generic", "--mlir-print-debuginfo", text=text))
    function, rng = entry(load(generic).module), np.random.default_rng(0)
    arrays = [rng.normal(size=spec_of(argument.type).shape).astype(np.float32) for argument in function.args]
    inputs, expected = dict(zip(input_names(function), arrays, strict=True)), run_with_mlir(text, function, arrays)
    for program in load(generic), compile(generic, "sm8650", precision="keep"):
        np.testing.assert_allclose(program.run(inputs)["output0"].ravel(), expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("order", "ou")
@pytest.mark.parametrize("relation", ["eq", "ne", "lt", "le", "gt", "ge", None])
def test_float_comparisons(order, relation, tmp_path):
    predicate = f"{order}{relation}" if relation else {"o": "ord", "u": "uno"}[order]
    text = f"""func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xi1> {{
      %y = "arith.cmpf"(%a, %b) <{{predicate = {CMPF_COMPARISON_OPERATIONS.index(predicate)} : i64}}>
        : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
      func.return %y : tensor<4xi1>
    }}"""
    (tmp_path / "compare.mlir").write_text(text)
    inputs = {"input0": np.array([0, 1, 2, np.nan], np.float32), "input1": np.ones(4, np.float32)}
    ordered = [getattr(operator, relation)(x, 1) if relation else order == "o" for x in range(3)]
    assert load(tmp_path / "compare.mlir").run(inputs)["output0"].tolist() == [*ordered, order == "u"]


def test_a_long_mask_as_mlir_packs_it(tmp_path):
    mask = np.arange(123) % 3 == 0
    text = f"""func.func @main() -> tensor<123xi1> {{
      %y = arith.constant dense<{str(mask.tolist()).lower()}> : tensor<123xi1>
      func.return %y : tensor<123xi1>
    }}"""
    (tmp_path / "mask.mlir").write_text(printed := tool("mlir-opt", text=text))
    assert '"0x' in printed and load(tmp_path / "mask.mlir").run({})["output0"].tolist() == mask.tolist()
