# NKI 0.6.0 for trn1, written by npu-opt. Candidate b4dc34d3be26.
# Modelled at 7.9 us; 13 instructions unrolled.
# Derivation: activation + tensor_reduce = activation_reduce(exp).
# Loops: bb is a batch; ii and jj are blocks of rows and columns; mm is a tile of rows; nn and kk are the tiles of a
# product; gg, tt and uu are those of a transpose. An index taken modulo n picks one of n buffers.
import nki
import nki.isa as nisa
import nki.language as nl


def stage0(weight, x, y):
    copy_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    reciprocal_out = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    sums = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    exp_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    add_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    copy_out2 = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    maximum_out = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    relu_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    turned = nl.ndarray((128, 128), dtype=nl.float32, buffer=nl.sbuf)
    x_tile = nl.ndarray((16, 24), dtype=nl.float32, buffer=nl.sbuf)
    turning = nl.ndarray((128, 2, 512), dtype=nl.float32, buffer=nl.psum)
    weight_block = nl.ndarray((24, 16), dtype=nl.float32, buffer=nl.sbuf)
    banks = nl.ndarray((16, 512), dtype=nl.float32, buffer=nl.psum)
    nisa.dma_copy(dst=weight_block, src=weight)
    nisa.dma_copy(dst=x_tile, src=x)
    nisa.nc_transpose(dst=turning[0:24, 0, 0:16], data=x_tile, engine=nisa.engine.tensor)
    nisa.tensor_copy(dst=turned[0:24, 0:16], src=turning[0:24, 0, 0:16])
    nisa.nc_matmul(dst=banks[:, 0:16], stationary=turned[0:24, 0:16], moving=weight_block, accumulate=False)
    nisa.activation(dst=relu_out, data=banks[:, 0:16], op=nl.relu)
    nisa.tensor_reduce(dst=maximum_out, data=relu_out, op=nl.maximum, axis=(1,), keepdims=True)
    nisa.activation(dst=copy_out2, data=maximum_out, scale=-1.0, op=nl.copy)
    nisa.tensor_scalar(dst=add_out, data=relu_out, operand0=copy_out2, op0=nl.add)
    nisa.activation(
        dst=exp_out, data=add_out, op=nl.exp, reduce_op=nl.add, reduce_res=sums,
        reduce_cmd=nisa.reduce_cmd.reset_reduce,
    )
    nisa.reciprocal(dst=reciprocal_out, data=sums)
    nisa.activation(dst=copy_out, data=exp_out, scale=reciprocal_out, op=nl.copy)
    nisa.dma_copy(dst=y, src=copy_out)


@nki.jit
def kernel(x, weight):
    # x: float32 [16, 24]
    # weight: float32 [24, 16]
    y = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.shared_hbm)
    stage0(weight, x, y)
    return y
