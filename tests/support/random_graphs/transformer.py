"""Random transformers."""

from support.random_graphs import patterns
from support.random_graphs.layers import Layers


class Transformer(Layers):
    layers = ("attention", "attention", "mlp", "gated_mlp", "norm", "residual", "rotate")

    def start(self):
        batch, width = self.pick(1, 1, 2), self.pick(32, 48, 72, 96)
        tokens = self.extent(16, 37, 70, 96)
        if self.one_in(2):  # As many as a head has features, or the whole stream.
            tokens = min((width // heads for heads in (1, 2, 4)), key=lambda depth: abs(depth - tokens))
        if self.one_in(2):
            return self.linear(self.feed(self.normal((batch, tokens, self.pick(20, 64)))), width)
        rows = self.op("Gather", self.normal((200, width)), self.feed(self.rng.integers(0, 200, (batch, tokens))))
        return self.op("Add", rows, self.normal((tokens, width), 0.3))

    def norm(self, x):
        return self.affine(patterns.norm(self, x, 2, 1e-5), self.shape(x)[-1:])

    def attention(self, x):
        batch, tokens, width = self.shape(x)
        heads, normed = self.pick(1, 2, 4), self.norm(x)
        depth, shared = width // heads, self.pick(1, 1, min(2, heads))
        copies_at = self.pick(2, 2, 1)  # At 1 the heads of keys alternate, which is not grouped-query attention.

        def project(count):
            y = self.op("Reshape", self.linear(normed, count * depth), [batch, tokens, count, depth])
            y = self.op("Transpose", y, perm=(0, 2, 1, 3))
            if count == heads:
                return y
            copies = [shared if axis == copies_at else 1 for axis in range(5)]
            y = self.op("Expand", self.op("Unsqueeze", y, [copies_at]), copies)
            return self.op("Reshape", y, [batch, heads, tokens, depth])

        mixed = patterns.attention(self, project(heads), project(heads // shared), project(heads // shared))
        merged = self.op("Reshape", self.op("Transpose", mixed, perm=(0, 2, 1, 3)), self.shape(x))
        return self.op("Add", x, self.linear(merged, width))

    def mlp(self, x):
        width = self.shape(x)[-1]
        rows = self.op("Reshape", self.norm(x), [-1, width])
        rows = self.linear(self.activation(self.linear(rows, self.pick(70, 128, 300))), width)
        return self.op("Add", self.op("Reshape", rows, self.shape(x)), x)

    def gated_mlp(self, x):
        normed, hidden = self.norm(x), self.pick(37, 160)
        gated = self.op("Mul", self.activation(self.linear(normed, hidden)), self.linear(normed, hidden))
        return self.op("Add", x, self.linear(gated, self.shape(x)[-1]))

    def rotate(self, x):
        return patterns.rope(self, x)
