# NKI 0.6.0 for trn1, written by npu-opt. Candidate 7dca7a4b5478.
# Modelled at 32.0 us; 32 instructions unrolled.
# Derivation: activation + tensor_reduce = activation_reduce(exp); no fusion.
# Loops: bb is a batch; ii and jj are blocks of rows and columns; mm is a tile of rows; nn and kk are the tiles of a
# product; gg, tt and uu are those of a transpose. An index taken modulo n picks one of n buffers.
import nki
import nki.isa as nisa
import nki.language as nl


def stage0(weight, x, spill):
    product = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    turned = nl.ndarray((128, 128), dtype=nl.float32, buffer=nl.sbuf)
    x_tile = nl.ndarray((16, 24), dtype=nl.float32, buffer=nl.sbuf)
    turning = nl.ndarray((128, 2, 512), dtype=nl.float32, buffer=nl.psum)
    weight_block = nl.ndarray((24, 16), dtype=nl.float32, buffer=nl.sbuf)
    banks = nl.ndarray((16, 512), dtype=nl.float32, buffer=nl.psum)
    nisa.dma_copy(dst=weight_block, src=weight)
    nisa.dma_copy(dst=x_tile, src=x)
    nisa.nc_transpose(dst=turning[0:24, 0, 0:16], data=x_tile, engine=nisa.engine.tensor)
    nisa.activation(dst=turned[0:24, 0:16], data=turning[0:24, 0, 0:16], op=nl.copy)
    nisa.nc_matmul(dst=banks[:, 0:16], stationary=turned[0:24, 0:16], moving=weight_block, accumulate=False)
    nisa.activation(dst=product, data=banks[:, 0:16], op=nl.copy)
    nisa.dma_copy(dst=spill, src=product)


def stage1(spill, spill2):
    relu_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    spill_tile = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill_tile, src=spill)
    nisa.activation(dst=relu_out, data=spill_tile, op=nl.relu)
    nisa.dma_copy(dst=spill2, src=relu_out)


def stage2(spill2, spill3):
    maximum_out = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    spill2_tile = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill2_tile, src=spill2)
    nisa.tensor_reduce(dst=maximum_out, data=spill2_tile, op=nl.maximum, axis=(1,), keepdims=True)
    nisa.dma_copy(dst=spill3, src=maximum_out)


def stage3(spill3, spill4):
    copy_out = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    spill3_tile = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill3_tile, src=spill3)
    nisa.activation(dst=copy_out, data=spill3_tile, scale=-1.0, op=nl.copy)
    nisa.dma_copy(dst=spill4, src=copy_out)


def stage4(spill4, spill2, spill5):
    add_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    spill4_tile = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    spill2_tile = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill4_tile, src=spill4)
    nisa.dma_copy(dst=spill2_tile, src=spill2)
    nisa.tensor_scalar(dst=add_out, data=spill2_tile, operand0=spill4_tile, op0=nl.add)
    nisa.dma_copy(dst=spill5, src=add_out)


def stage5(spill5, spill6, spill7):
    exp_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    spill5_tile = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    sums = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill5_tile, src=spill5)
    nisa.activation(dst=exp_out, data=spill5_tile, op=nl.exp)
    nisa.dma_copy(dst=spill6, src=exp_out)
    nisa.tensor_reduce(dst=sums, data=exp_out, op=nl.add, axis=(1,), keepdims=True)
    nisa.dma_copy(dst=spill7, src=sums)


def stage6(spill7, spill8):
    reciprocal_out = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    spill7_tile = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill7_tile, src=spill7)
    nisa.reciprocal(dst=reciprocal_out, data=spill7_tile)
    nisa.dma_copy(dst=spill8, src=reciprocal_out)


def stage7(spill8, spill6, y):
    copy_out = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    spill8_tile = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.sbuf)
    spill6_tile = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.sbuf)
    nisa.dma_copy(dst=spill8_tile, src=spill8)
    nisa.dma_copy(dst=spill6_tile, src=spill6)
    nisa.activation(dst=copy_out, data=spill6_tile, scale=spill8_tile, op=nl.copy)
    nisa.dma_copy(dst=y, src=copy_out)


@nki.jit
def kernel(x, weight):
    # x: float32 [16, 24]
    # weight: float32 [24, 16]
    y = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.shared_hbm)
    spill = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.shared_hbm)
    spill2 = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.shared_hbm)
    spill3 = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.shared_hbm)
    spill4 = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.shared_hbm)
    spill5 = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.shared_hbm)
    spill6 = nl.ndarray((16, 16), dtype=nl.float32, buffer=nl.shared_hbm)
    spill7 = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.shared_hbm)
    spill8 = nl.ndarray((16, 1), dtype=nl.float32, buffer=nl.shared_hbm)
    stage0(weight, x, spill)
    stage1(spill, spill2)
    stage2(spill2, spill3)
    stage3(spill3, spill4)
    stage4(spill4, spill2, spill5)
    stage5(spill5, spill6, spill7)
    stage6(spill7, spill8)
    stage7(spill8, spill6, y)
    return y
