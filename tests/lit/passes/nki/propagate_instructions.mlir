// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn2},build-nugraph,synthesize-isa,propagate-instructions' | filecheck %s
// RUN: not npu-opt %s --split-input-file --set-target --build-nugraph --propagate-instructions 2>&1 | filecheck %s --check-prefix=HEXAGON

// HEXAGON: error: this is for another family of chips than sm8650's

// Two scalings change places, so that the first one works on a row instead of on everything.
// CHECK: nugraph.variant
// CHECK: nugraph.variant %{{.*}} by ["{{.*}} past {{.*}}"]
func.func @main(%x: tensor<8x6xf32>, %g: tensor<1x6xf32>) -> tensor<8x6xf32> {
  %c = nn.constant 3.0 : tensor<f32>
  %p = nn.mul %x, %g : tensor<8x6xf32>
  %y = nn.mul %p, %c : tensor<8x6xf32>
  func.return %y : tensor<8x6xf32>
}
