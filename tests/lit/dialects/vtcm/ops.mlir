// RUN: %roundtrip
// RUN: %generic-roundtrip

// Every op of the dialect, and each way to place a buffer.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector scratch 2048 {
// CHECK: tile.kernel @relu(%x: tensor<8x64xf16>) on vector scratch 2048 {
  %y = nn.relu %x : tensor<8x64xf16>
  // CHECK: %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
  // CHECK: tile.yield %y
}

func.func @main(%x: tensor<16x64xf16>, %ids: tensor<8xi32>) {
// CHECK: func.func @main(%x: tensor<16x64xf16>, %ids: tensor<8xi32>) {
  %out = tile.output : tensor<8x64xf16>
  // CHECK: %out = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  // CHECK: %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %unplaced = vtcm.alloc : !vtcm.buffer<8x64xf16>
  // CHECK: %unplaced = vtcm.alloc : !vtcm.buffer<8x64xf16>
  %boxed = vtcm.alloc corner [0, 1, 0] extent [1, 1, 2] space [2, 2, 2] : !vtcm.buffer<8x64xf16, crouton<rows = [0], cols = [1]>>
  // CHECK: %boxed = vtcm.alloc corner [0, 1, 0] extent [1, 1, 2] space [2, 2, 2] : !vtcm.buffer<8x64xf16, crouton<rows = [0], cols = [1]>>
  %far = vtcm.alloc at 4096 core 1 : !vtcm.buffer<8x64xf16>
  // CHECK: %far = vtcm.alloc at 4096 core 1 : !vtcm.buffer<8x64xf16>
  %picks = vtcm.alloc at 2048 : !vtcm.buffer<8xi32>
  // CHECK: %picks = vtcm.alloc at 2048 : !vtcm.buffer<8xi32>
  %scratch = vtcm.alloc at 8192 : !vtcm.buffer<2048xui8>
  // CHECK: %scratch = vtcm.alloc at 8192 : !vtcm.buffer<2048xui8>
  vtcm.load %x[8:16, 0:64] -> %a
  // CHECK: vtcm.load %x[8:16, 0:64] -> %a
  vtcm.load %ids -> %picks
  // CHECK: vtcm.load %ids -> %picks
  vtcm.gather %x, %picks -> %unplaced axis 0
  // CHECK: vtcm.gather %x, %picks -> %unplaced axis 0
  vtcm.copy %a[0:4, 0:64] -> %boxed[4:8, 0:64]
  // CHECK: vtcm.copy %a[0:4, 0:64] -> %boxed[4:8, 0:64]
  vtcm.apply @relu %a -> %unplaced, %scratch loc("relu")
  // CHECK: vtcm.apply @relu %a -> %unplaced, %scratch loc("relu")
  %saved = vtcm.spill %a : !vtcm.spilled<8x64xf16>
  // CHECK: %saved = vtcm.spill %a : !vtcm.spilled<8x64xf16>
  vtcm.fill %saved -> %a
  // CHECK: vtcm.fill %saved -> %a
  vtcm.move %a -> %unplaced
  // CHECK: vtcm.move %a -> %unplaced
  vtcm.send %unplaced -> %far
  // CHECK: vtcm.send %unplaced -> %far
  vtcm.store %far -> %out
  // CHECK: vtcm.store %far -> %out
  return
}
