// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650 vtcm=2MiB},relaxed-precision-cast{mode=relaxed}' | filecheck %s --check-prefix=ROOMY
// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650 vtcm=512KiB},relaxed-precision-cast{mode=relaxed}' | filecheck %s --check-prefix=CRAMPED

// ROOMY-NOT:   xf16>

// CRAMPED:     saved_bytes =
// CRAMPED:     %h = nn.matmul {{.*}} : tensor<256x256xf16>
// CRAMPED:     %mixed = nn.matmul {{.*}} : tensor<256x256xf16>
// CRAMPED:     %y = nn.tanh {{.*}} : tensor<4xf32>
func.func @main(%x: tensor<256x256xf32>, %w: tensor<256x256xf32>, %z: tensor<4xf32>) -> (tensor<256x256xf32>, tensor<4xf32>) {
  %h = nn.matmul %x, %w : tensor<256x256xf32>
  %mixed = nn.matmul %x, %h : tensor<256x256xf32>
  %again = nn.matmul %h, %mixed : tensor<256x256xf32>
  %y = nn.tanh %z : tensor<4xf32>
  func.return %again, %y : tensor<256x256xf32>, tensor<4xf32>
}
