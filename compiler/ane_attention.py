"""The public import path of attention over a growing KV cache on the Neural Engine."""

from npu.compiler.workflows.cached_attention import CachedAttention

__all__ = ["CachedAttention"]
