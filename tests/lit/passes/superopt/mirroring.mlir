// RUN: npu-opt %s --split-input-file --pass-pipeline='build-nugraph,propagate-operators{explore=0}' | filecheck %s

// The hidden layer is a right operand as written, and a left one once every operator has turned.
// CHECK-LABEL: @main(%x: tensor<6x4xf32>
// CHECK: nugraph.variant
// CHECK: %[[H:.*]] = nn.relu %{{.*}} : tensor<4x8xf32>
// CHECK: %[[Y:.*]] = nn.matmul %[[H]], %{{.*}} : tensor<4x5xf32>
// CHECK-NEXT: %[[T:.*]] = nn.transpose %[[Y]]
// CHECK-NEXT: nugraph.variant %[[T]] by ["transposed throughout"]
func.func @main(%x: tensor<6x4xf32>, %up: tensor<8x6xf32>, %down: tensor<5x8xf32>) -> tensor<5x4xf32> {
  %p = nn.matmul %up, %x : tensor<8x4xf32>
  %h = nn.relu %p : tensor<8x4xf32>
  %y = nn.matmul %down, %h : tensor<5x4xf32>
  func.return %y : tensor<5x4xf32>
}

// -----

// Where both operands are computed, nothing is gained.
// CHECK-LABEL: @main(%a: tensor<5x8xf32>
// CHECK-NOT: transposed throughout
func.func @main(%a: tensor<5x8xf32>, %b: tensor<8x4xf32>) -> tensor<5x4xf32> {
  %l = nn.relu %a : tensor<5x8xf32>
  %r = nn.relu %b : tensor<8x4xf32>
  %y = nn.matmul %l, %r : tensor<5x4xf32>
  func.return %y : tensor<5x4xf32>
}
