// RUN: npu-opt %s --split-input-file --pass-pipeline=upsample-in-phases | filecheck %s
// RUN: npu-opt %s --pass-pipeline='upsample-in-phases{apart=true}' | filecheck %s --check-prefix=APART

// CHECK-NOT:     nn.repeat
// CHECK:         nn.constant {{.*}} : tensor<8x4x2x2xf32>
// CHECK:         nn.conv {{.*}} : tensor<1x8x5x5xf32>
// CHECK:         nn.slice {{.*}} : tensor<1x2x8x8xf32>
// APART-COUNT-4: nn.conv {{.*}} : tensor<1x2x4x4xf32>
// APART:         nn.concat {{.*}} : tensor<1x8x4x4xf32>
func.func @decoder(%x: tensor<1x4x4x4xf32>) -> tensor<1x2x8x8xf32> {
  %w = nn.constant 0.5 : tensor<2x4x3x3xf32>
  %0 = nn.repeat %x <factors = [1, 1, 2, 2]> : tensor<1x4x8x8xf32>
  %1 = nn.conv %0, %w <pads = [1, 1, 1, 1]> : tensor<1x2x8x8xf32>
  return %1 : tensor<1x2x8x8xf32>
}
