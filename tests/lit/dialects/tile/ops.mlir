// RUN: %roundtrip
// RUN: %generic-roundtrip

// Every op and layout of the dialect.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
// CHECK: tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  // CHECK: %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
  // CHECK: tile.yield %y
}

tile.kernel @product(%a: tensor<8x64xf16>, %b: tensor<64x64xf16>) on matrix scratch 4096 attributes {note} {
// CHECK: tile.kernel @product(%a: tensor<8x64xf16>, %b: tensor<64x64xf16>) on matrix scratch 4096 attributes {note} {
  %y = nn.matmul %a, %b : tensor<8x64xf16>
  // CHECK: %y = nn.matmul %a, %b : tensor<8x64xf16>
  tile.yield %y
  // CHECK: tile.yield %y
}

func.func @main(%x: tensor<16x64xf16>, %ids: tensor<8xi32>, %image: tensor<1x40x9x9xi8>) {
// CHECK: func.func @main(%x: tensor<16x64xf16>, %ids: tensor<8xi32>, %image: tensor<1x40x9x9xi8>) {
  %w = nn.constant 0.5 : tensor<64x64xf16>
  // CHECK: %w = nn.constant 0.5 : tensor<64x64xf16>
  %out = tile.output : tensor<16x64xf16>
  // CHECK: %out = tile.output : tensor<16x64xf16>
  %top = tile.load %x[0:8, 0:64] : !tile.tile<8x64xf16>
  // CHECK: %top = tile.load %x[0:8, 0:64] : !tile.tile<8x64xf16>
  %weights = tile.load %w : !tile.tile<64x64xf16, crouton<rows = [0], cols = [1]>>
  // CHECK: %weights = tile.load %w : !tile.tile<64x64xf16, crouton<rows = [0], cols = [1]>>
  %picks = tile.load %ids[0:8] : !tile.tile<8xi32>
  // CHECK: %picks = tile.load %ids : !tile.tile<8xi32>
  %rows = tile.gather %x, %picks axis 0 : !tile.tile<8x64xf16>
  // CHECK: %rows = tile.gather %x, %picks axis 0 : !tile.tile<8x64xf16>
  %blocked = tile.join %top : !tile.tile<8x64xf16, crouton<rows = [0], cols = [1]>>
  // CHECK: %blocked = tile.join %top : !tile.tile<8x64xf16, crouton<rows = [0], cols = [1]>>
  %sums = tile.apply @product %blocked, %weights : !tile.tile<8x64xf16, crouton<rows = [0], cols = [1]>>
  // CHECK: %sums = tile.apply @product %blocked, %weights : !tile.tile<8x64xf16, crouton<rows = [0], cols = [1]>>
  %copied = tile.join %rows : !tile.tile<8x64xf16>
  // CHECK: %copied = tile.join %rows : !tile.tile<8x64xf16>
  %positive = tile.apply @relu %copied overwrites 0 : !tile.tile<8x64xf16> loc("relu")
  // CHECK: %positive = tile.apply @relu %copied overwrites 0 : !tile.tile<8x64xf16> loc("relu")
  %all = tile.join %positive, %sums into [0:8, 0:64], [8:16, 0:64] in_place [0] : !tile.tile<16x64xf16>
  // CHECK: %all = tile.join %positive, %sums into [0:8, 0:64], [8:16, 0:64] in_place [0] : !tile.tile<16x64xf16>
  tile.store %all[4:12, 0:64] -> %out[0:8, 0:64]
  // CHECK: tile.store %all[4:12, 0:64] -> %out[0:8, 0:64]
  %flat = tile.load %image : !tile.tile<1x40x9x9xi8>
  // CHECK: %flat = tile.load %image : !tile.tile<1x40x9x9xi8>
  %shifted = tile.join %flat : !tile.tile<1x40x9x9xi8, crouton<h = [2], w = [3], c = [1], origin = [7, 1, 0]>>
  // CHECK: %shifted = tile.join %flat : !tile.tile<1x40x9x9xi8, crouton<h = [2], w = [3], c = [1], origin = [7, 1, 0]>>
  return
}
