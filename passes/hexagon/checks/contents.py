"""Every element that is read was written first, and no step writes over what it has yet to read."""

from xdsl.ir import Operation, SSAValue

from npu.dialects import hexagon, vtcm
from npu.dialects.syntax import format_box
from npu.dialects.tensors import Box, intersect, subtract
from npu.dialects.tile import OutputOp, View, given_part
from npu.passes.hexagon.checks.program import Program, fault


def check_aliasing(program: Program) -> None:
    """Within one buffer, a result is either the very view that it is made from or clear of it. Scratch is clear."""
    for step in program.steps:
        for position, target in enumerate(step.targets):
            for other in (*step.sources, *step.targets[:position]):
                if other.value is not target.value or (other == target and position == 0):
                    continue
                if intersect(other.box, target.box) is not None:
                    raise fault(
                        step.op,
                        f"writes {'scratch to ' if position else ''}{format_box(target.box)} of "
                        f"{program.buffers[target.value]}, which overlaps its operand {format_box(other.box)}",
                    )


def check_contents(program: Program) -> None:
    gaps = _Gaps(program)
    for op, sources, targets, _, _ in program.steps:
        if isinstance(op, vtcm.Spill | vtcm.Fill | vtcm.Move | vtcm.Send):
            gaps.carry(op, sources[0], targets[0].value if targets else op.result)
        else:
            for view in sources:
                gaps.read(op, view, "reads")
            gaps.write(targets[0])
            for scratch in targets[1:]:
                gaps.clobber(scratch)
    for value in program.terminator.operands:
        if isinstance(value.type, vtcm.BufferType | vtcm.SpilledType | hexagon.TokenType):
            raise fault(program.terminator, f"returns a {value.type.name}; store results into a tile.output")
        gaps.read(program.terminator, View.of(value), "returns")


class _Gaps:
    """For each value, disjoint boxes of the elements that hold nothing."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.boxes: dict[SSAValue, list[Box]] = {}

    def of(self, value: SSAValue) -> list[Box]:
        if value not in self.boxes:
            blank = isinstance(value.owner, vtcm.AllocOp | OutputOp)
            self.boxes[value] = [View.of(value).box] if blank else []
            if (given := given_part(value)) is not None:
                self.write(View(value, given))
        return self.boxes[value]

    def read(self, op: Operation, view: View, verb: str) -> None:
        for gap in self.of(view.value):
            if (missing := intersect(gap, view.box)) is not None:
                holder = self.program.buffers.get(view.value) or f"the output <{View.of(view.value).spec}>"
                raise fault(op, f"{verb} {format_box(missing)} of {holder}, which no earlier step has written")

    def write(self, view: View) -> None:
        gaps = self.of(view.value)
        self.boxes[view.value] = [rest for gap in gaps if gap != view.box for rest in subtract(gap, view.box)]

    def clobber(self, view: View) -> None:
        self.write(view)
        self.boxes[view.value].append(view.box)

    def carry(self, op: Operation, source: View, target: SSAValue) -> None:
        """A whole buffer may move while it is partly written, but not while it is blank."""
        if self.of(source.value) == [source.box]:
            self.read(op, source, "reads")
        self.boxes[target] = self.of(source.value)
