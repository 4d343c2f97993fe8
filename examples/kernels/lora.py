"""A matrix product with a low-rank adapter."""


def lora(x, w, a, b):
    return x @ w + (x @ a) @ b
