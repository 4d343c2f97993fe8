"""A matrix product whose left operand is stored transposed."""


def transpose_matmul(a, b):
    return a.T @ b
