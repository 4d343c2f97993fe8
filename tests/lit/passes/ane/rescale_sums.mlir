// RUN: npu-opt %s --rescale-sums | filecheck %s

// CHECK: 'nn.matmul' is computed at 2^-1 times its scale: its sums can reach 3.28e+04

// CHECK-LABEL: @at_the_limit
// CHECK: %[[W:.*]] = nn.constant 64.0 : tensor<256x1xf32>
// CHECK-NEXT: %[[HALF:.*]] = nn.matmul %{{.*}}, %[[W]]
// CHECK-NEXT: %[[TWO:.*]] = nn.constant 2.0
// CHECK-NEXT: nn.mul %[[HALF]], %[[TWO]]
func.func @at_the_limit(%x: tensor<1x256xf32>) -> tensor<1x1xf32> {
  %w = nn.constant 128.0 : tensor<256x1xf32>
  %y = nn.matmul %x, %w : tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}

// CHECK-LABEL: @below_it
// CHECK-NOT: nn.mul
func.func @below_it(%x: tensor<1x256xf32>) -> tensor<1x1xf32> {
  %w = nn.constant 127.0 : tensor<256x1xf32>
  %y = nn.matmul %x, %w : tensor<1x1xf32>
  return %y : tensor<1x1xf32>
}
