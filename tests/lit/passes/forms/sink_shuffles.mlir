// RUN: npu-opt %s --split-input-file --pass-pipeline=sink-shuffles | filecheck %s

// The upsampled image has its channels repeated, and is added before the shuffle.
// CHECK-LABEL: @upscaler
// CHECK:       nn.conv {{.*}} : tensor<1x12x4x4xf32>
// CHECK-NEXT:  nn.add {{.*}} : tensor<1x12x4x4xf32>
// CHECK:       nn.transpose
// CHECK-NOT:   nn.add
func.func @upscaler(%x: tensor<1x3x4x4xf32>, %detail: tensor<1x12x4x4xf32>) -> tensor<1x3x8x8xf32> {
  %0 = nn.reshape %detail <shape = [1, 3, 2, 2, 4, 4]> : tensor<1x3x2x2x4x4xf32>
  %1 = nn.transpose %0 <permutation = [0, 1, 4, 2, 5, 3]> : tensor<1x3x4x2x4x2xf32>
  %2 = nn.reshape %1 <shape = [1, 3, 8, 8]> : tensor<1x3x8x8xf32>
  %3 = nn.repeat %x <factors = [1, 1, 2, 2]> : tensor<1x3x8x8xf32>
  %4 = nn.add %2, %3 : tensor<1x3x8x8xf32>
  return %4 : tensor<1x3x8x8xf32>
}

// -----

// The other operand would need a transpose of its own.
// CHECK-LABEL: @one_side
// CHECK:       nn.transpose
// CHECK-NEXT:  nn.add
func.func @one_side(%x: tensor<4x4xf32>, %y: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.transpose %x <permutation = [1, 0]> : tensor<4x4xf32>
  %1 = nn.add %0, %y : tensor<4x4xf32>
  return %1 : tensor<4x4xf32>
}
