// RUN: npu-opt %s --split-input-file --pass-pipeline=stage-means | filecheck %s
// RUN: npu-opt %s --split-input-file --pass-pipeline='stage-means{window=2}' | filecheck %s --check-prefix=TWO

// CHECK-LABEL: @large
// CHECK-NEXT:  nn.pool {{.*}}scale = 0.0625{{.*}} : tensor<1x4x16x16xf32>
// CHECK-NEXT:  nn.reduce {{.*}}scale = 0.00390625
// TWO:         nn.pool {{.*}} : tensor<1x4x32x32xf32>
func.func @large(%x: tensor<1x4x64x64xf32>) -> tensor<1x4x1x1xf32> {
  %0 = nn.reduce %x <combine = sum, axes = [2, 3], scale = 0.000244140625> : tensor<1x4x1x1xf32>
  return %0 : tensor<1x4x1x1xf32>
}

// -----

// The pool would miss the last row.
// CHECK-LABEL: @ragged
// CHECK-NOT:   nn.pool
func.func @ragged(%x: tensor<1x4x65x64xf32>) -> tensor<1x4x1x1xf32> {
  %0 = nn.reduce %x <combine = sum, axes = [2, 3]> : tensor<1x4x1x1xf32>
  return %0 : tensor<1x4x1x1xf32>
}
