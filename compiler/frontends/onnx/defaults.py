"""Attributes that a converter does not take, and that change nothing because they have their default value.

An operator gains attributes over the years, and exporters write them all out.
"""

from collections.abc import Container, Mapping

from npu.compiler.frontends.onnx.model import OnnxNode, Opsets

_ANY = None
"""The attribute only tunes an input or a mode that is refused anyway."""
_GATES = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh")}
_ACTIVATION_PARAMETERS = dict.fromkeys(("activation_alpha", "activation_beta"), _ANY)

_DEFAULTS: dict[str, Mapping[str, tuple[object, ...] | None]] = {
    **{kind: {"activations": (gates, 2 * gates), **_ACTIVATION_PARAMETERS} for kind, gates in _GATES.items()},
    "RNN": _ACTIVATION_PARAMETERS,
    "com.microsoft.Attention": {"rotary_embedding_dim": (0,)},
    "com.microsoft.FusedGemm": {"activation_gamma": (0.0,)},
    "com.microsoft.GroupQueryAttention": {
        **dict.fromkeys(("kv_cache_bit_width", "qk_output", "sliding_window_cache"), (0,)),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), ("NONE",)),
        **dict.fromkeys(("k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"), _ANY),
        "causal": (1,),
    },
    "com.microsoft.MatMulNBits": {"weight_prepacked": (0,)},
    "com.microsoft.QAttention": dict.fromkeys(("do_rotary", "past_present_share_buffer"), (0,)),
}
"""The ways to write a default that the onnx package does not know: it is stated in prose, or is onnxruntime's."""


def significant_attributes(node: OnnxNode, opsets: Opsets, taken: Container[str]) -> dict[str, object]:
    """The node's attributes, less those that are not `taken` and are at their default."""
    return {
        name: value for name, value in node.attributes.items() if name in taken or not _is_default(node, name, opsets)
    }


def _is_default(node: OnnxNode, name: str, opsets: Opsets) -> bool:
    value, listed = node.attributes[name], _DEFAULTS.get(node.kind, {})
    if name in listed:
        spellings = listed[name]
        return spellings is _ANY or value in (*spellings, ())
    from npu.compiler.frontends.onnx import standard

    defaults = standard.defaults_of(node, opsets)
    return name in defaults and value == defaults[name]
