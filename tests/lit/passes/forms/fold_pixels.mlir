// RUN: npu-opt %s --split-input-file --pass-pipeline=fold-pixels | filecheck %s
// RUN: npu-opt %s --split-input-file --pass-pipeline='fold-pixels{widest=2}' | filecheck %s --check-prefix=NONE

// The whole chain runs on blocks, with one shuffle at each end.
// CHECK-LABEL: @chain
// CHECK:       nn.transpose
// CHECK-NOT:   nn.transpose
// CHECK:       nn.conv {{.*}} : tensor<1x16x4x4xf32>
// CHECK-NEXT:  nn.relu {{.*}} : tensor<1x16x4x4xf32>
// CHECK-NOT:   nn.transpose
// CHECK:       nn.conv {{.*}} : tensor<1x16x4x4xf32>
// CHECK:       nn.transpose
// NONE-NOT:    nn.transpose
func.func @chain(%x: tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32> {
  %w = nn.constant 0.5 : tensor<4x4x3x3xf32>
  %0 = nn.conv %x, %w <pads = [1, 1, 1, 1]> : tensor<1x4x8x8xf32>
  %1 = nn.relu %0 : tensor<1x4x8x8xf32>
  %2 = nn.conv %1, %w <pads = [1, 1, 1, 1]> : tensor<1x4x8x8xf32>
  return %2 : tensor<1x4x8x8xf32>
}

// -----

// CHECK-LABEL: @odd
// CHECK-NOT:   nn.transpose
func.func @odd(%x: tensor<1x4x7x8xf32>) -> tensor<1x4x7x8xf32> {
  %w = nn.constant 0.5 : tensor<4x4x1x1xf32>
  %0 = nn.conv %x, %w : tensor<1x4x7x8xf32>
  return %0 : tensor<1x4x7x8xf32>
}
