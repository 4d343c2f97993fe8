// RUN: npu-opt %s --split-input-file --build-nugraph | filecheck %s

// Sunk, the concatenation would store the large product that the sum now takes on the chip.
// CHECK-LABEL: @larger
// CHECK: nn.concat {{.*}} : tensor<128x1x64xf32>
// CHECK: nn.mul {{.*}} : tensor<128x50x64xf32>
func.func @larger(%a: tensor<128x1x32xf32>, %b: tensor<128x1x32xf32>, %w: tensor<50x64xf32>) -> tensor<128x50x1xf32> {
  %t = nn.concat %a, %b <axis = 2> : tensor<128x1x64xf32>
  %p = nn.mul %t, %w : tensor<128x50x64xf32>
  %y = nn.reduce %p <combine = sum, axes = [2]> : tensor<128x50x1xf32>
  func.return %y : tensor<128x50x1xf32>
}

// -----

// Each half of this product would keep the Tensor engine as long as the whole.
// CHECK-LABEL: @narrow
// CHECK: nn.matmul {{.*}} : tensor<4096x16xf32>
func.func @narrow(%x: tensor<4096x4096xf32>, %w: tensor<4096x16xf32>) -> tensor<4096x8xf32> {
  %h = nn.matmul %x, %w : tensor<4096x16xf32>
  %a = nn.slice %h <starts = [0, 0], sizes = [4096, 8]> : tensor<4096x8xf32>
  %b = nn.slice %h <starts = [0, 8], sizes = [4096, 8]> : tensor<4096x8xf32>
  %y = nn.mul %a, %b : tensor<4096x8xf32>
  func.return %y : tensor<4096x8xf32>
}
