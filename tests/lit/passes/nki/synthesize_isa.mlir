// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn2},build-nugraph,synthesize-isa' | filecheck %s

// The left operand needs a change of layout.
// CHECK: nki.dma_copy
// CHECK: %[[T:.*]] = nki.nc_transpose
// CHECK: nki.nc_matmul %[[T]],
func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %y = nn.matmul %x, %w : tensor<8x4xf32>
  func.return %y : tensor<8x4xf32>
}

// -----

// There is no divide.
// CHECK: %[[R:.*]] = nki.reciprocal %{{.*}} : tensor<8x1xf32>
// CHECK: nki.{{.*}}, %[[R]]
func.func @main(%x: tensor<8x6xf32>, %d: tensor<8x1xf32>) -> tensor<8x6xf32> {
  %y = nn.div %x, %d : tensor<8x6xf32>
  func.return %y : tensor<8x6xf32>
}

// -----

// CHECK: nki.tensor_tensor_scan
func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %y = nn.cumsum %x <axis = 1> : tensor<8x6xf32>
  func.return %y : tensor<8x6xf32>
}
