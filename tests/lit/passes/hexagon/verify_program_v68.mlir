// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{name=sm8350},verify-program)'

// A chip with 16-bit row sizes and strides, and no fp16.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  // expected-error @+1 {{in @relu computes in f16, which sm8350 lacks}}
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  vtcm.apply @relu %a -> %a
  return
}

// -----

func.func @main(%x: tensor<4x20000xf32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<4x16xf32>
  // expected-error @+1 {{a stride of 80000, but the chip takes at most 65535}}
  %0 = hexagon.load %x[0:4, 0:16] -> %a dma <0 -> 0, 64 bytes, 4 rows by [80000, 64]>
  return
}

// -----

func.func @main(%x: tensor<2x20000xf32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<2x20000xf32>
  // expected-error @+1 {{a row size of 80000}}
  %0 = hexagon.load %x -> %a dma <0 -> 0, 80000 bytes, 2 rows by [80000, 80000]>
  return
}

// -----

func.func @main(%x: tensor<65536xi8>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<65536xi8>
  // expected-error @+1 {{a row count of 65536}}
  %0 = hexagon.load %x -> %a dma <0 -> 0, 1 bytes, 65536 rows by [1, 1]>
  return
}
