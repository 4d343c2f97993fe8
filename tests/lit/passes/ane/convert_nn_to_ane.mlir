// RUN: npu-opt %s --set-target=name=m1 --convert-nn-to-ane | filecheck %s
// RUN: not npu-opt %s --convert-nn-to-ane=effort=3 2>&1 | filecheck %s --check-prefix=EFFORT

// EFFORT: error: convert-nn-to-ane: effort must be 0, 1 or 2, not 3

// The host converts; the convolution takes its bias and ReLU along, and its result waits in L2 for the reduction.
// CHECK: %[[X:.*]] = nn.cast %{{.*}} <to = f16>
// CHECK-NEXT: %[[Y:.*]] = ane.program(%[[X]])
// CHECK-NEXT: ane.task <{{.*}} DstLoc = 0, {{.*}} BiasMode = 1, {{.*}} NonlinearMode = 1, {{.*}} weights(0.5 : tensor<16x4x1x1xf16>) bias(
// CHECK-NEXT: ane.task <short, {{.*}} SrcLoc = 0, {{.*}} TaskType = 5, {{.*}} Reduce = 2,
// CHECK-NEXT: }
// CHECK-NEXT: nn.cast %[[Y]] <to = f32>
func.func @main(%x: tensor<1x4x8x8xf32>) -> tensor<1x16x1x1xf32> {
  %w = nn.constant 0.5 : tensor<16x4x1x1xf32>
  %b = nn.constant 1.0 : tensor<16x1x1xf32>
  %0 = nn.conv %x, %w, %b : tensor<1x16x8x8xf32>
  %1 = nn.relu %0 : tensor<1x16x8x8xf32>
  %2 = nn.reduce %1 <combine = max, axes = [2, 3]> : tensor<1x16x1x1xf32>
  return %2 : tensor<1x16x1x1xf32>
}
