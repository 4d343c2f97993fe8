// RUN: npu-opt %s --split-input-file --pass-pipeline=split-pools | filecheck %s

// CHECK-LABEL: @same_size
// CHECK-NEXT:  nn.pool {{.*}}window = [2, 2]{{.*}}pads = [1, 1, 0, 0]
// CHECK-NEXT:  nn.pool {{.*}}window = [2, 2]{{.*}}pads = [0, 0, 1, 1]
// CHECK-NEXT:  return
func.func @same_size(%x: tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32> {
  %0 = nn.pool %x <combine = max, window = [3, 3], strides = [1, 1], dilations = [1, 1], pads = [1, 1, 1, 1]> : tensor<1x4x8x8xf32>
  return %0 : tensor<1x4x8x8xf32>
}

// -----

// A sum would count the overlap twice.
// CHECK-LABEL: @sum
// CHECK-NEXT:  nn.pool {{.*}}window = [3, 3]
func.func @sum(%x: tensor<1x4x8x8xf32>) -> tensor<1x4x8x8xf32> {
  %0 = nn.pool %x <combine = sum, window = [3, 3], strides = [1, 1], dilations = [1, 1], pads = [1, 1, 1, 1]> : tensor<1x4x8x8xf32>
  return %0 : tensor<1x4x8x8xf32>
}
