"""A matrix product."""


def matmul(a, b):
    return a @ b
