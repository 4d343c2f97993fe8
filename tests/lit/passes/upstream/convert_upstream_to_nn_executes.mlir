// RUN: npu-opt %s --split-input-file --verify-diagnostics --convert-upstream-to-nn --check-each

// Upstream ops do not run here, so the result's sample gives the values to expect.
func.func @main(%x: tensor<2xf32> {nn.sample = #nn.data<[3.0, -1.0] : tensor<2xf32>>})
    -> (tensor<2xf32> {nn.sample = #nn.data<[6.0, 2.0] : tensor<2xf32>>}) {
  %square = arith.mulf %x, %x : tensor<2xf32>
  %y = arith.subf %square, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// expected-error @below {{output 'output0' is 1 at [1], and was 2}}
func.func @main(%x: tensor<2xf32> {nn.sample = #nn.data<[3.0, -1.0] : tensor<2xf32>>})
    -> (tensor<2xf32> {nn.sample = #nn.data<[9.0, 2.0] : tensor<2xf32>>}) {
  %square = arith.mulf %x, %x : tensor<2xf32>
  return %square : tensor<2xf32>
}

// -----

// expected-error @below {{--check-each compared no value}}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %square = arith.mulf %x, %x : tensor<2xf32>
  return %square : tensor<2xf32>
}

// -----

// Tiles of two rows, padded with 9, with the columns outermost; and the way back.
func.func @main(%x: tensor<3x2xf32> {nn.sample = #nn.data<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0] : tensor<3x2xf32>>})
    -> (tensor<2x2x2xf32> {nn.sample = #nn.data<[1.0, 3.0, 5.0, 9.0, 2.0, 4.0, 6.0, 9.0] : tensor<2x2x2xf32>>},
        tensor<3x2xf32> {nn.sample = #nn.data<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0] : tensor<3x2xf32>>}) {
  %nine = arith.constant 9.0 : f32
  %tiles = tensor.empty() : tensor<2x2x2xf32>
  %packed = "linalg.pack"(%x, %tiles, %nine) <{inner_dims_pos = array<i64: 0>, outer_dims_perm = array<i64: 1, 0>, static_inner_tiles = array<i64: 2>}> : (tensor<3x2xf32>, tensor<2x2x2xf32>, f32) -> tensor<2x2x2xf32>
  %again = "linalg.unpack"(%packed, %x) <{inner_dims_pos = array<i64: 0>, outer_dims_perm = array<i64: 1, 0>, static_inner_tiles = array<i64: 2>}> : (tensor<2x2x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %packed, %again : tensor<2x2x2xf32>, tensor<3x2xf32>
}
