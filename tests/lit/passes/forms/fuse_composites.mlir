// RUN: npu-opt %s --split-input-file --pass-pipeline=fuse-composites | filecheck %s
// RUN: npu-opt %s --pass-pipeline='fuse-composites{mirror=true}' | filecheck %s --check-prefix=MIRROR

// CHECK:       nn.rms_norm %{{.*}} <axes = [1]
// CHECK-NOT:   nn.div
// MIRROR:      %[[NEGATED:.*]] = nn.neg %[[X:.*]] :
// MIRROR-NEXT: %[[BOTH:.*]] = nn.concat %[[X]], %[[NEGATED]] <axis = 1> : tensor<2x16xf32>
// MIRROR-NEXT: %[[NORM:.*]] = nn.layer_norm %[[BOTH]]
// MIRROR-NEXT: nn.slice %[[NORM]] {{.*}} : tensor<2x8xf32>
func.func @norm(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %epsilon = nn.constant 1.0e-05 : tensor<f32>
  %0 = nn.mul %x, %x : tensor<2x8xf32>
  %1 = nn.reduce %0 <combine = sum, axes = [1], scale = 0.125> : tensor<2x1xf32>
  %2 = nn.add %1, %epsilon : tensor<2x1xf32>
  %3 = nn.sqrt %2 : tensor<2x1xf32>
  %4 = nn.div %x, %3 : tensor<2x8xf32>
  return %4 : tensor<2x8xf32>
}
