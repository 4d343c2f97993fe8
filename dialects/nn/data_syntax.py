"""The text of a constant, which reads back bit for bit.

typed   ::= value `:` tensor-type
value   ::= element | `[` element, ... `]` | hex-string | `dense<` ... `>` | `weight` string | recipe
recipe  ::= operator-name parameters? `(` (typed | recipe), ... `)`
element ::= integer | float | `inf` | `-inf` | `nan` | `true` | `false`
"""

from collections.abc import Callable
from importlib import import_module

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.parser import AttrParser

from npu.dialects.limits import MAX_NESTING
from npu.dialects.nn.data import ELIDED, Constant, Literal, Lookup, Recipe, Stored
from npu.dialects.nn.operator import OPERATORS, Operator
from npu.dialects.nn.parameters import format_parameters, parse_parameters
from npu.dialects.syntax import checked, format_float, parse_number, require
from npu.dialects.tensors import BF16, BOOL, F32, FP8, Array, Spec, is_float, spec_of

RECIPE_OPERATORS: dict[str, type[Operator]] = {}
"""Operators that are no ops but may appear in a recipe, such as a chip's packing of its weights."""
_RECIPE_MODULES = {"hexagon.pack": "npu.dialects.hexagon"}
"""Who registers each of them. A constant comes before the first op that would load that dialect."""

_MOST_DECIMALS = 16


def _from_numbers(numbers: list[int | float], spec: Spec) -> Array:
    if is_float(spec.dtype):
        with np.errstate(over="ignore"):
            return np.array([float(number) for number in numbers]).astype(spec.dtype)
    lowest, highest = (0, 1) if spec.dtype == BOOL else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    for number in numbers:
        require(isinstance(number, int) and lowest <= number <= highest, f"{spec} cannot hold {number}")
    return np.array(numbers, spec.dtype)


def _format_literal(literal: Literal) -> str:
    elements = literal.elements.reshape(-1)
    if elements.size <= _MOST_DECIMALS:
        if is_float(elements.dtype):
            texts = [
                format_float(str(x)) for x in (elements.astype(F32) if elements.dtype in (BF16, *FP8) else elements)
            ]
            # Decimals lose the sign and payload of a NaN; the hex form keeps them.
            exact = _from_numbers([float(text) for text in texts], literal.spec).tobytes() == elements.tobytes()
        else:
            texts, exact = [str(x).lower() for x in elements.tolist()], True
        if exact:
            return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"
    return f'"0x{elements.tobytes().hex().upper()}"'


def format_constant(constant: Constant, nested: bool = False) -> str:
    if isinstance(constant, Recipe):
        operands = ", ".join(format_constant(operand, nested=True) for operand in constant.operands)
        text = f"{constant.operator.name}{format_parameters(constant.operator)}({operands})"
        if nested:
            return text
    elif isinstance(constant, Stored) and constant.key == ELIDED:
        text = f"dense_resource<{ELIDED}>"
    else:
        text = _format_literal(constant) if isinstance(constant, Literal) else f'weight "{constant.key}"'
    return f"{text} : tensor<{constant.spec}>"


def _from_hex(text: str, spec: Spec) -> Array:
    digits = text.removeprefix("0x")
    require(text != digits and set(digits) <= set("0123456789abcdefABCDEF"), 'expected hex digits, as in "0x003C"')
    require(digits and len(digits) % (2 * spec.dtype.itemsize) == 0, f"the hex digits are not whole elements of {spec}")
    data = bytes.fromhex(digits)
    require(spec.dtype != BOOL or max(data) <= 1, "a boolean must be 00 or 01")
    return np.frombuffer(data, spec.dtype)


def _literal(elements: Array, spec: Spec) -> Literal:
    require(elements.size in (1, spec.size), f"{spec} needs 1 or {spec.size} elements, not {elements.size}")
    return Literal(spec, elements)


def dense_literal(dense: DenseIntOrFPElementsAttr) -> Literal:
    spec, data = spec_of(dense.type), dense.data.data
    return _literal(np.frombuffer(data, np.uint8) != 0 if spec.dtype == BOOL else np.frombuffer(data, spec.dtype), spec)


def _parse_leaf(parser: AttrParser, lookup: Lookup) -> Callable[[Spec], Constant]:
    """A value that is no recipe, waiting for the type that follows it."""
    if parser.parse_optional_keyword("weight"):
        key = parser.parse_str_literal()
        if not (key.isascii() and key.isalnum()):
            parser.raise_error("a weight is named by the hex digits of its digest")
        return lambda spec: Stored(spec, key, lookup)
    if parser.parse_optional_keyword("dense_resource"):
        with parser.in_angle_brackets():
            parser.parse_keyword(ELIDED)
        return lambda spec: Stored(spec, ELIDED, lookup)
    if (digits := parser.parse_optional_str_literal()) is not None:
        return lambda spec: _literal(_from_hex(digits, spec), spec)
    listed = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_number(parser))
    numbers = [parse_number(parser)] if listed is None else listed
    return lambda spec: _literal(_from_numbers(numbers, spec), spec)


def _parse_spec(parser: AttrParser) -> Spec:
    parser.parse_punctuation(":")
    start, tensor = parser.pos, parser.parse_type()
    return checked(parser, lambda: spec_of(tensor), start)


def parse_constant(parser: AttrParser, lookup: Lookup, depth: int = 0) -> Constant:
    start = parser.pos
    if parser.parse_optional_keyword("dense"):
        dense = parser.parse_dense_int_or_fp_elements_attr(None)
        return checked(parser, lambda: dense_literal(dense), start)
    name = parser.parse_optional_keyword_in(OPERATORS.keys() | RECIPE_OPERATORS.keys() | _RECIPE_MODULES.keys())
    if name is None:
        leaf, spec = _parse_leaf(parser, lookup), _parse_spec(parser)
        return checked(parser, lambda: leaf(spec), start)
    if depth == MAX_NESTING:
        parser.raise_error(f"recipes may be nested at most {MAX_NESTING} deep", start)
    if name in _RECIPE_MODULES:
        import_module(_RECIPE_MODULES[name])
    operator = parse_parameters(parser, OPERATORS.get(name) or RECIPE_OPERATORS[name])
    operands = parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parse_constant(parser, lookup, depth + 1)
    )
    recipe = checked(parser, lambda: Recipe(operator, tuple(operands), lookup), start)
    if depth == 0 and (spec := _parse_spec(parser)) != recipe.spec:
        parser.raise_error(f"the recipe gives {recipe.spec}, not {spec}", start)
    return recipe
