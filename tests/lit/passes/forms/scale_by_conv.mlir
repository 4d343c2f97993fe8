// RUN: npu-opt %s --split-input-file --pass-pipeline=scale-by-conv | filecheck %s

// CHECK-LABEL: @by_channel
// CHECK:       %[[Y:.*]] = nn.conv %{{.*}}, %{{.*}}, %{{.*}} <groups = 8>
// CHECK-NEXT:  return %[[Y]]
func.func @by_channel(%x: tensor<1x8x4x4xf32>) -> tensor<1x8x4x4xf32> {
  %gain = nn.constant 0.5 : tensor<8x1x1xf32>
  %bias = nn.constant 1.0 : tensor<8x1x1xf32>
  %0 = nn.mul %x, %gain : tensor<1x8x4x4xf32>
  %1 = nn.add %0, %bias : tensor<1x8x4x4xf32>
  return %1 : tensor<1x8x4x4xf32>
}

// -----

// CHECK-LABEL: @by_column
// CHECK-NOT:   nn.conv
func.func @by_column(%x: tensor<1x8x8x8xf32>) -> tensor<1x8x8x8xf32> {
  %gain = nn.constant 0.5 : tensor<8xf32>
  %0 = nn.mul %x, %gain : tensor<1x8x8x8xf32>
  return %0 : tensor<1x8x8x8xf32>
}
