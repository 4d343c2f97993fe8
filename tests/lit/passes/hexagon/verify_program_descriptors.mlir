// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=2MiB},verify-program)'

func.func @main(%x: tensor<32x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{on bytes 0 to 1024 of its source, outside 1024 to 2048}}
  %0 = hexagon.load %x[8:16, 0:64] -> %a dma <0 -> 0, 1024 bytes>
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{on bytes 0 to 1920 of its target, outside 0 to 1024}}
  %0 = hexagon.load %x -> %a dma <0 -> 0, 128 bytes, 8 rows by [128, 256]>
  return
}

// -----

func.func @main(%x: tensor<32x64xf16>) {
  %a = vtcm.alloc corner [0, 0, 0] extent [2, 1, 1] space [4, 2, 2] : !vtcm.buffer<32x64xf16>
  // expected-error @+1 {{has a row of 4096 bytes at 0, which leaves the box of %a}}
  %0 = hexagon.load %x -> %a dma <0 -> 0, 4096 bytes>
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{has a descriptor that visits bytes of its target twice}}
  %0 = hexagon.load %x -> %a dma <0 -> 0, 128 bytes, 8 rows by [128, 64]>
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>, %ids: tensor<8xi32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %i = vtcm.alloc at 2048 : !vtcm.buffer<8xi32>
  %0 = hexagon.load %ids -> %i dma <0 -> 0, 32 bytes>
  // expected-error @+1 {{picks index 8, but there are only 8}}
  %1 = hexagon.gather %x, %i -> %a dma <0 -> 0 pick 1, 128 bytes, 8 picks by [0, 128]>
  return
}
