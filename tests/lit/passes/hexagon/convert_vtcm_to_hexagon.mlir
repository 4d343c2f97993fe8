// RUN: npu-opt %s --split-input-file --pass-pipeline='builtin.module(set-target{name=sm8550},convert-vtcm-to-hexagon,verify-program)' | filecheck %s

// Only a hazard between two queues gets a wait, as late as it can stand.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

// CHECK:      %0 = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
// CHECK-NEXT: %1 = hexagon.load %x -> %b dma <0 -> 0, 1024 bytes>
// CHECK-NEXT: hexagon.wait %0
// CHECK-NEXT: %2 = hexagon.hvx @relu %a -> %a
// CHECK-NEXT: %3 = hexagon.copy %a -> %c
// CHECK-NEXT: hexagon.wait %2
// CHECK-NEXT: %4 = hexagon.store %a -> %y dma <0 -> 0, 1024 bytes>
// CHECK-NEXT: hexagon.wait %3
// CHECK-NEXT: %5 = hexagon.load %x -> %reused dma <0 -> 0, 1024 bytes>
// CHECK-NEXT: hexagon.wait %5
// CHECK-NEXT: func.return
func.func @main(%x: tensor<8x64xf16>) {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  %c = vtcm.alloc at 4096 : !vtcm.buffer<8x64xf16>
  %reused = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  vtcm.load %x -> %b
  vtcm.apply @relu %a -> %a
  vtcm.copy %a -> %c
  vtcm.store %a -> %y
  vtcm.load %x -> %reused
  return
}

// -----

// A weight is packed with each distinct tile once, padding included. The product is cut at 1 MiB.

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  tile.yield %y
}

// CHECK:      func.func @main() {
// CHECK-NEXT: %w = nn.constant hexagon.pack<boxes = [0, 32, 0, 64, 0, 64, 32, 64, 60, 64, 0, 3], layouts = [2, 0, 1, 0, 0, 1, 1]>(1.0 : tensor<64x64xf16>) : tensor<5x1024xf16>
// CHECK-NEXT: %a = vtcm.alloc
// CHECK:      %0 = hexagon.load %w[0:2, 0:1024] -> %a dma <0 -> 0, 4096 bytes>
// CHECK-NEXT: %1 = hexagon.load %w[2:4, 0:1024] -> %b dma <4096 -> 0, 4096 bytes>
// CHECK-NEXT: %2 = hexagon.load %w[4:5, 0:1024] -> %corner dma <8192 -> 0, 2048 bytes>
// CHECK-NEXT: %3 = hexagon.load %w[0:2, 0:1024] -> %a dma <0 -> 0, 4096 bytes>
// CHECK-NEXT: hexagon.wait %3
// CHECK-NEXT: %4 = hexagon.hmx @dense %a, %b -> %y cuts [1048576]
// CHECK-NEXT: hexagon.wait %4
func.func @main() {
  %w = nn.constant 1.0 : tensor<64x64xf16>
  %a = vtcm.alloc at 1046528 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %b = vtcm.alloc at 0 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %corner = vtcm.alloc at 4096 : !vtcm.buffer<4x3xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 6144 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %w[0:32, 0:64] -> %a
  vtcm.load %w[0:64, 32:64] -> %b
  vtcm.load %w[60:64, 0:3] -> %corner
  vtcm.load %w[0:32, 0:64] -> %a
  vtcm.apply @dense %a, %b -> %y
  return
}

// -----

// The hardware takes the longest loop. A stride that needs more than 16 bits is left to software.

// CHECK:      hexagon.load %image[0:1, 0:3, 8:24, 0:32] -> %a dma <2048 -> 0, 128 bytes, 16 rows by [256, 128], 3 times by [16384, 2048]>
// CHECK-NEXT: hexagon.load %wide[0:4, 16:32] -> %b dma <64 -> 0, 64 bytes, 4 times by [80000, 64]>
func.func @main(%image: tensor<1x3x64x64xf32>, %wide: tensor<4x20000xf32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<1x3x16x32xf32>
  %b = vtcm.alloc at 8192 : !vtcm.buffer<4x16xf32>
  vtcm.load %image[0:1, 0:3, 8:24, 0:32] -> %a
  vtcm.load %wide[0:4, 16:32] -> %b
  return
}

// -----

// A gather follows indices that an earlier transfer on its queue brought in.

// CHECK:      hexagon.load %ids -> %indices dma <0 -> 0, 32 bytes>
// CHECK-NEXT: hexagon.gather %table[0:100, 64:128], %indices -> %a axis 0 dma <128 -> 0, 128 bytes, 8 picks by [0, 128]>
func.func @main(%table: tensor<100x128xf16>, %ids: tensor<8xi32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %indices = vtcm.alloc at 2048 : !vtcm.buffer<8xi32>
  vtcm.load %ids -> %indices
  vtcm.gather %table[0:100, 64:128], %indices -> %a axis 0
  return
}

// -----

// A buffer that is a box of croutons is filled run by run.

// CHECK:      hexagon.load %x -> %a dma <0 -> 0, 2048 bytes, 3 rows by [2048, 4096], 2 times by [6144, 16384]>
func.func @main(%x: tensor<96x64xf16>) {
  %a = vtcm.alloc corner [1, 0, 1] extent [2, 3, 1] space [4, 4, 2] : !vtcm.buffer<96x64xf16>
  vtcm.load %x -> %a
  return
}
