// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='build-nugraph,propagate-operators{explain=true}' | filecheck %s

// RMSNorm's scale crosses the product, and both variants use the one root.
// CHECK: %[[ROOT:.*]] = nn.sqrt
// CHECK: nn.div %[[X:.*]], %[[ROOT]] : tensor<8x6xf32>
// CHECK: nugraph.variant
// CHECK: %[[P:.*]] = nn.matmul %[[X]],
// CHECK: %[[Q:.*]] = nn.div %[[P]], %[[ROOT]] : tensor<8x4xf32>
// CHECK: nugraph.variant %[[Q]] by ["div past matmul"]
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %n = nn.rms_norm %x <axes = [1]> : tensor<8x6xf32>
  %y = nn.matmul %n, %w : tensor<8x4xf32>
  func.return %y : tensor<8x4xf32>
}

// -----

// CHECK: relu past matmul: refuted: NumPy gives
// CHECK: nugraph.variant
// CHECK-NOT: nugraph.variant
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %n = nn.relu %x : tensor<8x6xf32>
  %y = nn.matmul %n, %w : tensor<8x4xf32>
  func.return %y : tensor<8x4xf32>
}

// -----

// Gamma varies along the contracted axis.
// CHECK: mul past matmul: refuted: NumPy gives
// CHECK: nugraph.variant
// CHECK-NOT: nugraph.variant
func.func @main(%x: tensor<6x6xf32>, %gamma: tensor<6xf32>, %w: tensor<6x6xf32>) -> tensor<6x6xf32> {
  %n = nn.mul %x, %gamma : tensor<6x6xf32>
  %y = nn.matmul %n, %w : tensor<6x6xf32>
  func.return %y : tensor<6x6xf32>
}

// -----

// Products reassociate, which takes an exchange of sums.
// CHECK-LABEL: tensor<4x2xf32>
// CHECK: by ["matmul past matmul"]
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>, %v: tensor<4x2xf32>) -> tensor<8x2xf32> {
  %n = nn.matmul %x, %w : tensor<8x4xf32>
  %y = nn.matmul %n, %v : tensor<8x2xf32>
  func.return %y : tensor<8x2xf32>
}
