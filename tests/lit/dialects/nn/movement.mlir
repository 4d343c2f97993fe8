// RUN: %roundtrip
// RUN: %generic-roundtrip

// Every op that rearranges elements. Parameters at their defaults are not printed.

func.func @main(%x: tensor<2x6xf32>, %i: tensor<3xi64>, %image: tensor<1x4x5x5xf16>) {
// CHECK: func.func @main(%x: tensor<2x6xf32>, %i: tensor<3xi64>, %image: tensor<1x4x5x5xf16>) {
  %flat = nn.reshape %x <shape = [3, 4]> : tensor<3x4xf32>
  // CHECK: %flat = nn.reshape %x <shape = [3, 4]> : tensor<3x4xf32>
  %turned = nn.transpose %x <permutation = [1, 0]> : tensor<6x2xf32>
  // CHECK: %turned = nn.transpose %x <permutation = [1, 0]> : tensor<6x2xf32>
  %part = nn.slice %x <starts = [0, 1], sizes = [2, 3], steps = [1, 2]> : tensor<2x3xf32>
  // CHECK: %part = nn.slice %x <starts = [0, 1], sizes = [2, 3], steps = [1, 2]> : tensor<2x3xf32>
  %wide = nn.broadcast %x <shape = [4, 2, 6]> : tensor<4x2x6xf32>
  // CHECK: %wide = nn.broadcast %x <shape = [4, 2, 6]> : tensor<4x2x6xf32>
  %padded = nn.pad %x <pads = [1, 0, 0, -2], fill = -inf> : tensor<3x4xf32>
  // CHECK: %padded = nn.pad %x <pads = [1, 0, 0, -2], fill = -inf> : tensor<3x4xf32>
  %signed = nn.pad %x <pads = [1, 0, 0, 0], fill = -0.0> : tensor<3x6xf32>
  // CHECK: %signed = nn.pad %x <pads = [1, 0, 0, 0], fill = -0.0> : tensor<3x6xf32>
  %plain = nn.pad %x <fill = 0.0, pads = [1, 0, 0, 0]> : tensor<3x6xf32>
  // CHECK: %plain = nn.pad %x <pads = [1, 0, 0, 0]> : tensor<3x6xf32>
  %twice = nn.repeat %x <factors = [1, 2]> : tensor<2x12xf32>
  // CHECK: %twice = nn.repeat %x <factors = [1, 2]> : tensor<2x12xf32>
  %joined = nn.concat %x, %x, %x <axis = 0> : tensor<6x6xf32>
  // CHECK: %joined = nn.concat %x, %x, %x <axis = 0> : tensor<6x6xf32>
  %picked = nn.gather %x, %i <axis = 1> : tensor<2x3xf32>
  // CHECK: %picked = nn.gather %x, %i <axis = 1> : tensor<2x3xf32>
  %patches = nn.im2col %image <window = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], groups = 2> : tensor<1x2x18x9xf16>
  // CHECK: %patches = nn.im2col %image <window = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], groups = 2> : tensor<1x2x18x9xf16>
  return
}
