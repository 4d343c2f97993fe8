// RUN: npu-opt %s --split-input-file --pass-pipeline=lower-ranks | filecheck %s

// CHECK-LABEL: @windows
// CHECK:       nn.reshape {{.*}} : tensor<2x3x2x24xf32>
// CHECK-NEXT:  nn.transpose {{.*}} <permutation = [0, 2, 1, 3]>
// CHECK-NEXT:  nn.reshape {{.*}} : tensor<4x9x8xf32>
func.func @windows(%x: tensor<1x36x8xf32>) -> tensor<4x9x8xf32> {
  %0 = nn.reshape %x <shape = [1, 2, 3, 2, 3, 8]> : tensor<1x2x3x2x3x8xf32>
  %1 = nn.transpose %0 <permutation = [0, 1, 3, 2, 4, 5]> : tensor<1x2x2x3x3x8xf32>
  %2 = nn.reshape %1 <shape = [4, 9, 8]> : tensor<4x9x8xf32>
  return %2 : tensor<4x9x8xf32>
}

// -----

// No two axes move together.
// CHECK-LABEL: @reversed
// CHECK-NOT:   nn.reshape
func.func @reversed(%x: tensor<2x3x4x5x6xf32>) -> tensor<6x5x4x3x2xf32> {
  %0 = nn.transpose %x <permutation = [4, 3, 2, 1, 0]> : tensor<6x5x4x3x2xf32>
  return %0 : tensor<6x5x4x3x2xf32>
}
