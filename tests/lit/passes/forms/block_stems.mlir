// RUN: npu-opt %s --split-input-file --pass-pipeline=block-stems | filecheck %s

// The 7 x 7 filter is padded to 8 x 8, and cut into 4 x 4 blocks.
// CHECK-LABEL: @stem
// CHECK-DAG:   %[[FILTERS:.*]] = nn.constant {{.*}} : tensor<8x12x4x4xf32>
// CHECK-DAG:   %[[BLOCKS:.*]] = nn.reshape {{.*}} : tensor<1x12x16x16xf32>
// CHECK:       nn.conv %[[BLOCKS]], %[[FILTERS]] <pads = [2, 2, 1, 1]> : tensor<1x8x16x16xf32>
func.func @stem(%x: tensor<1x3x32x32xf32>) -> tensor<1x8x16x16xf32> {
  %w = nn.constant 0.5 : tensor<8x3x7x7xf32>
  %0 = nn.conv %x, %w <strides = [2, 2], pads = [3, 3, 3, 3]> : tensor<1x8x16x16xf32>
  return %0 : tensor<1x8x16x16xf32>
}

// -----

// 32 channels already fill the matrix unit.
// CHECK-LABEL: @deep
// CHECK-NOT:   nn.transpose
// CHECK:       nn.conv {{.*}} <strides = [2, 2]
func.func @deep(%x: tensor<1x32x8x8xf32>) -> tensor<1x8x4x4xf32> {
  %w = nn.constant 0.5 : tensor<8x32x3x3xf32>
  %0 = nn.conv %x, %w <strides = [2, 2], pads = [1, 1, 1, 1]> : tensor<1x8x4x4xf32>
  return %0 : tensor<1x8x4x4xf32>
}
