"""Draws the dataflow, in Graphviz's language."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from npu.dialects.ir import node_or_line, op_name


@dataclass(frozen=True)
class ViewOpGraph(ModulePass):
    """Print the ops and their operands as a Graphviz graph, to standard error."""

    name = "view-op-graph"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        nodes: dict[Operation | SSAValue, str] = {}
        lines = ["node [shape = box];", *_draw(op, nodes)]
        for user in op.walk():
            for operand in user.operands:
                source = operand.owner if isinstance(operand.owner, Operation) else operand
                lines.append(f"{nodes[source]} -> {nodes[user]};")
        print("digraph G {", *(f"  {line}" for line in lines), "}", sep="\n", file=sys.stderr)


def _draw(op: Operation, nodes: dict[Operation | SSAValue, str]) -> Iterator[str]:
    """An op with regions is a cluster, which holds its own node."""
    node = nodes[op] = f"v{len(nodes)}"
    symbol = op.get_attr_or_prop("sym_name")
    title = op_name(op) + (f" @{symbol.data}" if isinstance(symbol, StringAttr) else "")
    own = f"{node} [label = {_label(title, node_or_line(op.location), *op.result_types)}];"
    if not op.regions:
        yield own
        return
    yield from (f"subgraph cluster_{node} {{", f"  {own}")
    for block in (block for region in op.regions for block in region.blocks):
        for argument in block.args:
            nodes[argument] = f"v{len(nodes)}"
            yield f"  {nodes[argument]} [label = {_label(f'arg{argument.index}', argument.type)}, shape = ellipse];"
        yield from (f"  {line}" for inner in block.ops for line in _draw(inner, nodes))
    yield "}"


def _label(*lines: object) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": " ", "&": "&amp;"})
    return '"' + r"\n".join(str(line).translate(escapes) for line in lines if line is not None) + '"'
