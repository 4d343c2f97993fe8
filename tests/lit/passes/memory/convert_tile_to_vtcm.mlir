// RUN: npu-opt %s --split-input-file --verify-diagnostics --convert-tile-to-vtcm | filecheck %s

tile.kernel @tanh(%x: tensor<4x8xf32>) on vector scratch 128 {
  %0 = nn.tanh %x : tensor<4x8xf32>
  tile.yield %0
}

// The first part, and the tile that it overwrites, are made inside the join. Only the loaded part is copied.
// CHECK-LABEL: func.func @main
// CHECK:       %[[ROWS:.*]] = vtcm.alloc : !vtcm.buffer<4x8xf32>
// CHECK-NEXT:  vtcm.load %{{.*}}[4:8, 0:8] -> %[[ROWS]]
// CHECK-NEXT:  %[[ALL:.*]] = vtcm.alloc : !vtcm.buffer<8x8xf32>
// CHECK-NEXT:  %[[SCRATCH:.*]] = vtcm.alloc : !vtcm.buffer<128xui8>
// CHECK-NEXT:  vtcm.apply @tanh %[[ROWS]] -> %[[ALL]][4:8, 0:8], %[[SCRATCH]]
// CHECK-NEXT:  vtcm.alloc : !vtcm.buffer<128xui8>
// CHECK-NEXT:  vtcm.apply @tanh %[[ALL]][4:8, 0:8] -> %[[ALL]][4:8, 0:8],
// CHECK-NEXT:  vtcm.copy %[[ROWS]] -> %[[ALL]][0:4, 0:8]
// CHECK-NEXT:  vtcm.store %[[ALL]] ->
func.func @main(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = tile.output : tensor<8x8xf32>
  %t = tile.load %x[4:8, 0:8] : !tile.tile<4x8xf32>
  %a = tile.apply @tanh %t : !tile.tile<4x8xf32>
  %b = tile.apply @tanh %a overwrites 0 : !tile.tile<4x8xf32>
  %j = tile.join %b, %t into [4:8, 0:8], [0:4, 0:8] in_place [0] : !tile.tile<8x8xf32>
  tile.store %j -> %y
  func.return %y : tensor<8x8xf32>
}

// -----

tile.kernel @tanh(%x: tensor<8xf32>) on vector {
  %0 = nn.tanh %x : tensor<8xf32>
  tile.yield %0
}

func.func @clobbers(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = tile.output : tensor<8xf32>
  %t = tile.load %x : !tile.tile<8xf32>
  %a = tile.apply @tanh %t : !tile.tile<8xf32>
  %j = tile.join %a in_place [0] : !tile.tile<8xf32>
  // expected-error @below {{cannot overwrite a tile whose parts have other readers}}
  %b = tile.apply @tanh %j overwrites 0 : !tile.tile<8xf32>
  tile.store %a -> %y
  func.return %y : tensor<8xf32>
}

// -----

func.func @untiled(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = tile.output : tensor<8xf32>
  // expected-error @below {{'nn.tanh' is not tiled; run tile-groups first}}
  %0 = nn.tanh %x : tensor<8xf32>
  func.return %0 : tensor<8xf32>
}
