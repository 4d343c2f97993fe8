// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn2},build-nugraph,synthesize-isa,fuse-nodes' | filecheck %s

// Fused whole, cut between the products, and not fused at all.
// CHECK-NOT: nugraph.spill
// CHECK: nugraph.variant
// CHECK: nugraph.spill
// CHECK: by ["cut between products"]
// CHECK: by ["no fusion"]
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>, %v: tensor<4x2xf32>) -> tensor<8x2xf32> {
  %h = nn.matmul %x, %w : tensor<8x4xf32>
  %r = nn.relu %h : tensor<8x4xf32>
  %y = nn.matmul %r, %v : tensor<8x2xf32>
  func.return %y : tensor<8x2xf32>
}
