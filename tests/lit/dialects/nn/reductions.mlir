// RUN: %roundtrip
// RUN: %generic-roundtrip

// Every op that reduces, with and without a starting value.

func.func @main(%a: tensor<2x4x8xf16>, %b: tensor<8x3xf16>, %bias: tensor<3xf32>, %q: tensor<4x4xui8>, %image: tensor<1x4x5x5xf32>, %filters: tensor<6x2x3x3xf32>) {
// CHECK: func.func @main(%a: tensor<2x4x8xf16>, %b: tensor<8x3xf16>, %bias: tensor<3xf32>, %q: tensor<4x4xui8>, %image: tensor<1x4x5x5xf32>, %filters: tensor<6x2x3x3xf32>) {
  %product = nn.matmul %a, %b : tensor<2x4x3xf16>
  // CHECK: %product = nn.matmul %a, %b : tensor<2x4x3xf16>
  %biased = nn.matmul %a, %b, %bias <to = f32> : tensor<2x4x3xf32>
  // CHECK: %biased = nn.matmul %a, %b, %bias <to = f32> : tensor<2x4x3xf32>
  %exact = nn.matmul %q, %q <zero_points = [128, 3]> : tensor<4x4xi32>
  // CHECK: %exact = nn.matmul %q, %q <zero_points = [128, 3]> : tensor<4x4xi32>
  %features = nn.conv %image, %filters <strides = [2, 1], dilations = [1, 2], pads = [1, 1, 1, 1], groups = 2> : tensor<1x6x3x3xf32>
  // CHECK: %features = nn.conv %image, %filters <strides = [2, 1], dilations = [1, 2], pads = [1, 1, 1, 1], groups = 2> : tensor<1x6x3x3xf32>
  %mean = nn.reduce %a <combine = sum, axes = [2], scale = 0.125> : tensor<2x4x1xf16>
  // CHECK: %mean = nn.reduce %a <combine = sum, axes = [2], scale = 0.125> : tensor<2x4x1xf16>
  %peaks = nn.pool %image <combine = max, window = [2, 2], strides = [2, 2], dilations = [1, 1], pads = [0, 0, 1, 1]> : tensor<1x4x3x3xf32>
  // CHECK: %peaks = nn.pool %image <combine = max, window = [2, 2], strides = [2, 2], dilations = [1, 1], pads = [0, 0, 1, 1]> : tensor<1x4x3x3xf32>
  %state = nn.online_softmax %a, %b : tensor<2x4x5xf32>
  // CHECK: %state = nn.online_softmax %a, %b : tensor<2x4x5xf32>
  %later = nn.online_softmax %a, %b, %state : tensor<2x4x5xf32>
  // CHECK: %later = nn.online_softmax %a, %b, %state : tensor<2x4x5xf32>
  %best = nn.top_k %a <axis = 2, k = 3, largest = false> : tensor<2x4x3xi32>
  // CHECK: %best = nn.top_k %a <axis = 2, k = 3, largest = false> : tensor<2x4x3xi32>
  %running = nn.cumsum %a <axis = 2> : tensor<2x4x8xf16>
  // CHECK: %running = nn.cumsum %a <axis = 2> : tensor<2x4x8xf16>
  %states = nn.recurrence %a, %running <axis = 2> : tensor<2x4x8xf16>
  // CHECK: %states = nn.recurrence %a, %running <axis = 2> : tensor<2x4x8xf16>
  return
}
