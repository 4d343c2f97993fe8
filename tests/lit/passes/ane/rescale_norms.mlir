// RUN: npu-opt %s --rescale-norms | filecheck %s

// The factor cancels in a normalization, and epsilon is scaled with the squares.
// CHECK-LABEL: @normalized
// CHECK: %[[ROOT:.*]] = nn.pow
// CHECK-NEXT: %[[FACTOR:.*]] = nn.mul %[[ROOT]], %[[ROOT]]
// CHECK-NEXT: %[[ROW:.*]] = nn.mul %x, %[[FACTOR]]
// CHECK-NEXT: nn.mul %[[ROW]], %[[ROW]]
// CHECK: %[[LEAST:.*]] = nn.constant 0.5
// CHECK-NEXT: nn.mul %[[FACTOR]], %[[LEAST]]
// CHECK: %[[LENGTH:.*]] = nn.sqrt
// CHECK-NEXT: %[[UNIT:.*]] = nn.div %[[ROW]], %[[LENGTH]]
// CHECK-NEXT: return %[[UNIT]]
func.func @normalized(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %squares = nn.mul %x, %x : tensor<4x8xf32>
  %sum = nn.reduce %squares <combine = sum, axes = [1]> : tensor<4x1xf32>
  %epsilon = nn.constant 0.25 : tensor<f32>
  %guarded = nn.add %sum, %epsilon : tensor<4x1xf32>
  %length = nn.sqrt %guarded : tensor<4x1xf32>
  %y = nn.div %x, %length : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: @length_is_scaled_back
// CHECK: nn.mul %x, %[[FACTOR:[^ ]*]]
// CHECK: %[[LENGTH:.*]] = nn.sqrt
// CHECK-NEXT: %[[TRUE:.*]] = nn.div %[[LENGTH]], %[[FACTOR]]
// CHECK-NEXT: return %[[TRUE]]
func.func @length_is_scaled_back(%x: tensor<4x8xf32>) -> tensor<4x1xf32> {
  %squares = nn.mul %x, %x : tensor<4x8xf32>
  %sum = nn.reduce %squares <combine = sum, axes = [1]> : tensor<4x1xf32>
  %length = nn.sqrt %sum : tensor<4x1xf32>
  return %length : tensor<4x1xf32>
}

// CHECK-LABEL: @sum_without_a_root_stays
// CHECK-NEXT: nn.mul %x, %x
// CHECK-NEXT: nn.reduce
// CHECK-NEXT: return
func.func @sum_without_a_root_stays(%x: tensor<4x8xf32>) -> tensor<4x1xf32> {
  %squares = nn.mul %x, %x : tensor<4x8xf32>
  %sum = nn.reduce %squares <combine = sum, axes = [1]> : tensor<4x1xf32>
  return %sum : tensor<4x1xf32>
}
