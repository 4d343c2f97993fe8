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

// -----

// A row that scales a whole matrix may be made in a nest of its own.
// CHECK: nugraph.spill {{.*}} : tensor<1x4xf32>
// CHECK: by ["cut after rows"]
func.func @main(%x: tensor<8x4xf32>, %c: tensor<1x6xf32>, %w: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %row = nn.matmul %c, %w : tensor<1x4xf32>
  %y = nn.mul %x, %row : tensor<8x4xf32>
  func.return %y : tensor<8x4xf32>
}
