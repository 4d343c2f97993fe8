"""Checks that source keeps to the safe subset of NKI's Python, and runs its `kernel`."""

import ast
import traceback
from collections import Counter
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from xdsl.utils.exceptions import VerifyException

from npu.compiler.simulate.nki.core import Core
from npu.compiler.simulate.nki.launch import Launch
from npu.compiler.simulate.nki.tensors import WRITTEN, TrackedTensor
from npu.dialects.errors import NpuError
from npu.dialects.nki.tiles import HBM
from npu.dialects.syntax import require
from npu.dialects.target.trainium import TrainiumChip
from npu.dialects.tensors import Array

_IMPORTS = {("nki", None), ("nki.isa", "nisa"), ("nki.language", "nl")}
_MODULES = ("nki", "nisa", "nl")
_TENSOR_MEMBERS = ("shape", "dtype", "reshape", "view", "ap")
_STATEMENTS = (ast.Module, ast.FunctionDef, ast.Assign, ast.AugAssign, ast.For, ast.If, ast.Expr, ast.Return, ast.Pass)
_EXPRESSIONS = (ast.Call, ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Tuple, ast.List)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.USub)
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_PARTS = (ast.arguments, ast.arg, ast.keyword, ast.expr_context)
_ALLOWED = (*_STATEMENTS, *_EXPRESSIONS, *_OPERATIONS, *_ARITHMETIC, *_COMPARISONS, *_PARTS)
_INTEGER_LIMIT = 1 << 31
_FAULTS = (
    VerifyException,
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    NameError,
    ArithmeticError,
    RecursionError,
)


def run_source(
    text: str, chip: TrainiumChip, arguments: Sequence[Array], place: str = "kernel.py", cores: int = 1
) -> tuple[list[Array], dict[str, int]]:
    """The results of `kernel[cores](*arguments)` and the bytes that it moved. A broken rule is an error at its line.

    The arrays stay as they are, even if the kernel updates an argument.
    """
    tree, launch = _checked(text, place), Launch(cores)
    code, updated = compile(tree, place, "exec"), _returned_arguments(tree)

    def run(number: int) -> tuple[Any, Counter[str]]:
        core = Core(chip, launch, number)
        names: dict[str, Any] = {"nki": SimpleNamespace(jit=lambda f: f), "nl": core.language(), "nisa": core.isa()}
        names["__builtins__"] = {"range": range, "min": min, "max": max}
        with np.errstate(all="ignore"):
            exec(code, names)
            require("kernel" in names, "the source defines no function named kernel")
            returned = names["kernel"](*(core.argument(x, at in updated) for at, x in enumerate(arguments)))
        core.check_capacity()
        return returned, core.counters

    try:
        (returned, counters), *others = launch.run(run)
        results = returned if isinstance(returned, tuple) else (returned,)
        for result in results:
            require(
                isinstance(result, TrackedTensor) and result.allocation.memory == HBM, "a kernel returns tensors in HBM"
            )
            result.allocation.mark = WRITTEN  # The end of a launch is a barrier.
            result.read()
    except _FAULTS as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == place]
        raise NpuError(str(error), f"{place}:{lines[-1]}" if lines else place) from None
    for _, more in others:
        counters.update(more)
    return [result.data for result in results], dict(counters)


def _checked(text: str, place: str) -> ast.Module:
    try:
        tree = ast.parse(text, place)
    except (SyntaxError, ValueError) as error:
        raise NpuError(f"not Python: {error}", place) from None
    tree.body = [statement for statement in tree.body if not _is_known_import(statement)]
    for node in ast.walk(tree):
        if fault := _fault(node):
            line = getattr(node, "lineno", None)
            raise NpuError(
                f"{fault} is outside the subset of Python that NKI takes", f"{place}:{line}" if line else place
            )
    return tree


def _returned_arguments(tree: ast.Module) -> set[int]:
    """The positions of those that a `return` of `kernel` names."""
    kernel = next((x for x in tree.body[::-1] if isinstance(x, ast.FunctionDef) and x.name == "kernel"), None)
    if kernel is None:
        return set()
    returns = (x for x in ast.walk(kernel) if isinstance(x, ast.Return))
    names = {x.id for each in returns for x in ast.walk(each) if isinstance(x, ast.Name)}
    return {at for at, parameter in enumerate(kernel.args.args) if parameter.arg in names}


def _is_known_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import) and all((x.name, x.asname) in _IMPORTS for x in statement.names)


def _fault(node: ast.AST) -> str | None:
    if not isinstance(node, _ALLOWED):
        return type(node).__name__
    if isinstance(node, ast.Attribute):
        root = node.value.value if isinstance(node.value, ast.Attribute) else node.value
        of_module = isinstance(root, ast.Name) and root.id in _MODULES and not node.attr.startswith("_")
        is_known = of_module or node.attr in _TENSOR_MEMBERS
        return None if is_known and isinstance(node.ctx, ast.Load) else f".{node.attr}"
    if isinstance(node, ast.Name | ast.arg):
        name, binds = (node.arg, True) if isinstance(node, ast.arg) else (node.id, isinstance(node.ctx, ast.Store))
        return f"this use of {name}" if name.startswith("__") or (binds and name in _MODULES) else None
    if isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value >= _INTEGER_LIMIT:
        return "an integer of more than 32 bits"
    if isinstance(node, ast.For) and node.orelse:
        return "for-else"
    if isinstance(node, ast.FunctionDef) and (node.args.vararg or node.args.kwarg or node.args.kwonlyargs):
        return "a star in a signature"
    return "**" if isinstance(node, ast.keyword) and node.arg is None else None
