// RUN: npu-opt %s --split-input-file --pass-pipeline='builtin.module(set-target{name=%S/Inputs/two_cores.toml},convert-vtcm-to-hexagon,verify-program)' | filecheck %s

// Each core has its own DMA queue, so a spill slot or an output that changes hands needs a wait.

// CHECK:      %0 = hexagon.load %x -> %a
// CHECK-NEXT: %slot = hexagon.spill %a dma <0 -> 0, 1024 bytes> : !vtcm.spilled<8x64xf16>
// CHECK-NEXT: hexagon.wait %slot
// CHECK-NEXT: %1 = hexagon.fill %slot -> %far
// CHECK-NEXT: %2 = hexagon.store %a[0:4, 0:64] -> %y[0:4, 0:64] dma <0 -> 0, 512 bytes>
// CHECK-NEXT: %3 = hexagon.store %far[4:8, 0:64] -> %y[4:8, 0:64] dma <512 -> 512, 512 bytes>
// CHECK-NEXT: hexagon.wait %3
// CHECK-NEXT: %4 = hexagon.load %y -> %a
// CHECK-NEXT: %5 = hexagon.send %a -> %far
// CHECK-NEXT: hexagon.wait %5
// CHECK-NEXT: func.return
func.func @main(%x: tensor<8x64xf16>) {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %far = vtcm.alloc at 0 core 1 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  %slot = vtcm.spill %a : !vtcm.spilled<8x64xf16>
  vtcm.fill %slot -> %far
  vtcm.store %a[0:4, 0:64] -> %y[0:4, 0:64]
  vtcm.store %far[4:8, 0:64] -> %y[4:8, 0:64]
  vtcm.load %y -> %a
  vtcm.send %a -> %far
  return
}

// -----

// Lengths and row counts that overflow their fields are split.

// CHECK:      hexagon.load %long -> %a dma <0 -> 0, 2048 bytes, 4 times by [2048, 2048]>, <8192 -> 8192, 1808 bytes>
// CHECK-NEXT: hexagon.load %tall[0:9, 0:4] -> %b dma <0 -> 0, 4 bytes, 4 rows by [8, 4], 2 times by [32, 16]>, <64 -> 32, 4 bytes, 1 rows by [8, 4]>
func.func @main(%long: tensor<10000xi8>, %tall: tensor<9x8xi8>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<10000xi8>
  %b = vtcm.alloc at 10240 : !vtcm.buffer<9x4xi8>
  vtcm.load %long -> %a
  vtcm.load %tall[0:9, 0:4] -> %b
  return
}
