"""Reads the variants of a `nugraph.graph` as plain nodes, and writes them back."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue

from npu.dialects import nn
from npu.dialects.ir import functions
from npu.dialects.nugraph import GraphOp, VariantOp
from npu.dialects.tensors import F32, spec_of
from npu.passes.superopt.graph import Node, Variant, apply, number, source, walk


def graph_ops(module: ModuleOp) -> Iterator[GraphOp]:
    for function in functions(module):
        yield from [op for op in function.body.block.ops if isinstance(op, GraphOp)]


def read_variants(graph: GraphOp) -> list[Variant]:
    nodes: dict[SSAValue, Node] = {x: source(x.index, spec_of(x.type).shape) for x in graph.body.args}
    for op in graph.body.ops:
        if isinstance(op, nn.ConstantOp):
            nodes[op.result] = number(op.value.array().item())
        elif isinstance(op, nn.ComputeOp):
            nodes[op.result] = apply(op.operator, *(nodes[operand] for operand in op.operands))
    return [Variant(tuple(nodes[value] for value in op.operands), op.steps) for op in graph.variants]


def build_block(block: Block, variants: Iterable[Variant]) -> Block:
    """Fill a block that has its arguments. Of variants that are equal, the first is kept."""
    builder = nn.Builder(block)
    values: dict[Node, SSAValue] = {}
    for variant in _distinct(variants):
        for node in walk(variant.results, values):
            if node.index is not None:
                values[node] = block.args[node.index]
            elif node in values:
                continue
            elif node.operator is None:
                values[node] = builder.constant(np.array(node.value, F32))
            else:
                values[node] = builder(node.operator, *(values[operand] for operand in node.operands))
        block.add_op(VariantOp.of([values[result] for result in variant.results], variant.steps))
    return block


def _distinct(variants: Iterable[Variant]) -> list[Variant]:
    first: dict[tuple[Node, ...], Variant] = {}
    for variant in variants:
        first.setdefault(variant.results, variant)
    return list(first.values())


def rewrite_graphs(module: ModuleOp, rewrite: Callable[[GraphOp, list[Variant]], Iterable[Variant]]) -> None:
    """Replace the variants of every nuGraph. Equal graphs, such as a transformer's layers, are rewritten once."""
    known: dict[object, list[Variant]] = {}
    for graph in graph_ops(module):
        variants = read_variants(graph)
        key = (*variants, graph.matrix, *(spec_of(port).dtype for port in (*graph.operand_types, *graph.result_types)))
        if key not in known:
            known[key] = list(rewrite(graph, variants))
        block = build_block(Block(arg_types=graph.body.arg_types), known[key])
        graph.detach_region(0).erase()
        graph.add_region(Region(block))
