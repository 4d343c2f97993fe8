"""`split-transfer`: a product whose weights stall kernel DMA becomes two partial sums.

Two halves of the outputs would be simpler, but Apple's compiler is reported to merge those again.
"""

from npu.compiler.mil.schema import Message, Var
from npu.compiler.mil.weights import granule
from npu.compiler.workflows.coreml.products import product_of
from npu.compiler.workflows.coreml.tuner import Tuner
from npu.dialects.sizes import format_size


def split_transfer(tuner: Tuner, op: Message) -> Var | None:
    if (product := product_of(tuner.editor, op)) is None or product.is_grouped:
        return None
    if (first := product.transfer.cut(tuner.chip, granule(product.weight, product.depth_axes[1]))) is None:
        return None
    total = product.partial_sums([range(first), range(first, product.depth)])
    if (saved := tuner.saving(op)) <= 0:
        return None
    size = format_size(next(filter(tuner.chip.stalls, product.transfer.core_bytes())))
    why = f"a core loads {size} of weights; now sums of {first} and {product.depth - first} terms"
    return tuner.record("split-transfer", op, total, why, saved)
