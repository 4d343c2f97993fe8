// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='build-nugraph,propagate-operators,stream-reductions' | filecheck %s

// Only once the division has crossed the product do sums alone depend on the maximum.
// CHECK-NOT: nugraph.running
// CHECK: nugraph.variant
// CHECK: nugraph.running %{{.*}} <rate = -1.0>
// CHECK: by ["div past matmul", "running maximum, rescaling 2 sum(s) by exp(-1 * rise)"]
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %p = nn.softmax %x <axes = [1]> : tensor<8x6xf32>
  %y = nn.matmul %p, %w : tensor<8x4xf32>
  func.return %y : tensor<8x4xf32>
}
