"""Text loses nothing, and depends on nothing but the IR."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind

from npu.compiler.text.lexer import QuickLexer
from npu.compiler.text.modules import parse_module, print_module, read_module
from npu.dialects import facts, nn
from npu.dialects.ir import entry, new_module, node_location, node_name, output_names
from npu.dialects.tensors import BOOL, DTYPE_NAMES

repeatable = settings(derandomize=True, deadline=None, max_examples=150)


def module_of(array, name="y"):
    build = nn.Builder(Block(), node_location(name))
    build.block.add_op(ReturnOp(build.constant(array)))
    return new_module(build.block, [], [name])


def read_back(module, generic):
    text = print_module(module, generic, debuginfo=True)
    again = parse_module(text)
    assert print_module(again, generic, debuginfo=True) == text
    assert print_module(again, not generic, debuginfo=True) == print_module(module, not generic, debuginfo=True)
    return again


@st.composite
def bit_patterns(draw):
    dtype = draw(st.sampled_from(list(DTYPE_NAMES)))
    shape = draw(st.sampled_from([(), (1,), (2,), (2, 3), (17,)]))
    # These bytes make zeros, infinities, NaNs and subnormals of either sign.
    byte = st.integers(0, 1) if dtype == BOOL else st.sampled_from([0, 1, 0x7C, 0x7F, 0x80, 0xFF]) | st.integers(0, 255)
    count = int(np.prod(shape)) * dtype.itemsize
    return np.array(draw(st.lists(byte, min_size=count, max_size=count)), np.uint8).view(dtype).reshape(shape)


@repeatable
@given(bit_patterns(), st.booleans())
def test_constants_keep_every_bit(array, generic):
    found = entry(read_back(module_of(array), generic)).body.block.first_op.value.array()
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


@repeatable
@given(st.text(st.sampled_from('"\\\n\t\0 /<>{})é層😀') | st.characters(codec="utf-8")), st.booleans())
def test_names_keep_every_character(name, generic):
    module = module_of(np.array(1), name)
    facts.record(module, "names", {name: [name]})
    again = read_back(module, generic)
    assert node_name(entry(again).body.block.first_op.location) == name
    assert (output_names(entry(again)), facts.recall(again, "names")) == ([name], {name: [name]})


@repeatable
@given(st.floats(allow_nan=False) | st.integers(-(2**63), 2**63 - 1) | st.booleans())
def test_facts_keep_their_numbers(number):
    module = parse_module("")
    facts.record(module, "number", number)
    assert repr(facts.recall(read_back(module, generic=False), "number")) == repr(number)


def test_order_of_attributes_leaves_no_trace():
    texts = [
        f"module attributes {{{outer}}} {{ %b = vtcm.alloc {clauses} : !vtcm.buffer<2xf32> }}"
        for outer, clauses in (("a = {x, y}, b", "at 0 core 1"), ("b, a = {y, x}", "core 1 at 0"))
    ]
    assert len({print_module(parse_module(text), generic=True) for text in texts}) == 1


@pytest.mark.parametrize("generic", [False, True])
def test_awkward_value_names_and_unknown_locations(generic):
    module = parse_module("""
        func.func @"é \\22"(%x_1_2: tensor<2xf32> loc(unknown), %x: tensor<2xf32>, %x_1: tensor<2xf32>) {
          %_7 = nn.add %x_1_2, %x_1 : tensor<2xf32> loc(unknown)
          %5 = nn.add %_7, %x : tensor<2xf32>
          return
        }""")
    text = print_module(read_back(module, generic), generic, debuginfo=True)
    assert "loc" not in text and " \n" not in text


def tokens(lexer_class, text):
    lexer, found = lexer_class(Input(text, "")), []
    try:
        while (token := lexer.lex()).kind is not MLIRTokenKind.EOF:
            found.append((token.kind, token.span.start, token.span.end))
    except ParseError as error:
        found.append(error.msg)
    return found


@repeatable
@given(st.text(st.sampled_from('01x.e%_$-><{}#/ \n"\\é:@!'), max_size=16))
def test_quick_lexer_agrees_with_xdsl(text):
    assert tokens(QuickLexer, text) == tokens(MLIRLexer, text)


def test_quick_lexer_agrees_with_xdsl_on_real_text():
    text = (Path(__file__).parents[1] / "lit/dialects/tile/ops.mlir").read_text()
    assert tokens(QuickLexer, text) == tokens(MLIRLexer, text)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_comment_ends_at_any_line_ending(newline, tmp_path):
    text = "// a comment\nfunc.func @main() {\n  func.return\n}\n"
    (tmp_path / "model.mlir").write_bytes(text.replace("\n", newline).encode("utf-8-sig"))
    assert print_module(read_module(tmp_path / "model.mlir")) == print_module(parse_module(text))
