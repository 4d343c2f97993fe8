// RUN: %roundtrip
// RUN: %generic-roundtrip

// Every op that is defined by a decomposition.

func.func @main(%x: tensor<2x8xf32>) {
// CHECK: func.func @main(%x: tensor<2x8xf32>) {
  %weights = nn.softmax %x <axes = [1]> : tensor<2x8xf32>
  // CHECK: %weights = nn.softmax %x <axes = [1]> : tensor<2x8xf32>
  %centred = nn.layer_norm %x <axes = [1], epsilon = 1.0e-12> : tensor<2x8xf32>
  // CHECK: %centred = nn.layer_norm %x <axes = [1], epsilon = 1.0e-12> : tensor<2x8xf32>
  %scaled = nn.rms_norm %x <axes = [0, 1]> : tensor<2x8xf32>
  // CHECK: %scaled = nn.rms_norm %x <axes = [0, 1]> : tensor<2x8xf32>
  %exact = nn.gelu %x : tensor<2x8xf32>
  // CHECK: %exact = nn.gelu %x : tensor<2x8xf32>
  %rough = nn.gelu %x <approximate = true> : tensor<2x8xf32>
  // CHECK: %rough = nn.gelu %x <approximate = true> : tensor<2x8xf32>
  %turned = nn.rope %x, %x, %x <interleaved = true> : tensor<2x8xf32>
  // CHECK: %turned = nn.rope %x, %x, %x <interleaved = true> : tensor<2x8xf32>
  return
}
