"""The ceiling on `compulsory_bytes`: constants that an import made, such as masks, are not the model's own."""

from xdsl.dialects.builtin import ModuleOp

from npu.dialects import facts


def settle_compulsory(module: ModuleOp, counted: int) -> int:
    """`counted`, held to the model's own weights and ports. This uses up the fact in which an import states those."""
    ceiling: int = facts.recall(module, "model_bytes", counted)
    module.attributes.pop("npu.model_bytes", None)
    return min(counted, ceiling)
