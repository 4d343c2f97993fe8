// RUN: npu-opt %s --set-target=name=m3 --split-kernel-dma | filecheck %s
// RUN: npu-opt %s --set-target=name=m1 --split-kernel-dma | filecheck %s --check-prefix=M1
// RUN: not npu-opt %s --set-target=name=sm8650 --split-kernel-dma 2>&1 | filecheck %s --check-prefix=HEXAGON

// M1-NOT: nn.slice
// HEXAGON: error: this is for another family of chips than sm8650's

// CHECK-LABEL: @one_mib
// CHECK: nn.slice %{{.*}} <starts = [0, 0], sizes = [1, 1024]>
// CHECK: nn.slice %{{.*}} <starts = [0, 1024], sizes = [1, 1024]>
// CHECK: nn.add
func.func @one_mib(%x: tensor<1x2048xf16>) -> tensor<1x4096xf16> {
  %w = nn.constant 0.5 : tensor<2048x4096xf16>
  %y = nn.matmul %x, %w : tensor<1x4096xf16>
  return %y : tensor<1x4096xf16>
}

// Halves of 2 MiB would stall too.
// CHECK-LABEL: @two_mib
// CHECK: sizes = [1, 1024, 1, 1]>
// CHECK: sizes = [1, 3072, 1, 1]>
func.func @two_mib(%x: tensor<1x4096x1x1xf16>) -> tensor<1x4096x1x1xf16> {
  %w = nn.constant 0.5 : tensor<4096x4096x1x1xf16>
  %y = nn.conv %x, %w : tensor<1x4096x1x1xf16>
  return %y : tensor<1x4096x1x1xf16>
}

// CHECK-LABEL: @nearby
// CHECK-NOT: nn.slice
func.func @nearby(%x: tensor<1x2016xf16>) -> tensor<1x4096xf16> {
  %w = nn.constant 0.5 : tensor<2016x4096xf16>
  %y = nn.matmul %x, %w : tensor<1x4096xf16>
  return %y : tensor<1x4096xf16>
}
