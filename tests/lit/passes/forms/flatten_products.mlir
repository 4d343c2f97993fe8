// RUN: npu-opt %s --split-input-file --pass-pipeline=flatten-products | filecheck %s

// CHECK-LABEL: @linear
// CHECK:       %[[ROWS:.*]] = nn.reshape {{.*}} : tensor<10x8xf32>
// CHECK:       %[[SUMS:.*]] = nn.matmul %[[ROWS]], %{{.*}}, %{{.*}} : tensor<10x4xf32>
// CHECK-NEXT:  %[[Y:.*]] = nn.reshape %[[SUMS]] {{.*}} : tensor<2x5x4xf32>
// CHECK-NEXT:  return %[[Y]]
func.func @linear(%x: tensor<2x5x8xf32>) -> tensor<2x5x4xf32> {
  %w = nn.constant 0.5 : tensor<8x4xf32>
  %bias = nn.constant 1.0 : tensor<4xf32>
  %0 = nn.matmul %x, %w : tensor<2x5x4xf32>
  %1 = nn.add %bias, %0 : tensor<2x5x4xf32>
  return %1 : tensor<2x5x4xf32>
}

// -----

// A constant that differs from row to row is no bias.
// CHECK-LABEL: @positions
// CHECK-NOT:   nn.reshape
func.func @positions(%x: tensor<2x5x8xf32>) -> tensor<2x5x4xf32> {
  %w = nn.constant 0.5 : tensor<8x4xf32>
  %positions = nn.constant 1.0 : tensor<5x4xf32>
  %0 = nn.matmul %x, %w : tensor<2x5x4xf32>
  %1 = nn.add %0, %positions : tensor<2x5x4xf32>
  return %1 : tensor<2x5x4xf32>
}
