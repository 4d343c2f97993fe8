// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650},im2col' | filecheck %s
// RUN: not npu-opt %s --im2col 2>&1 | filecheck %s --check-prefix=UNTARGETED

// UNTARGETED: error: the module has no target; run set-target{name=sm8650} first

tile.kernel @strided(%x: tensor<1x3x17x17xf16>, %w: tensor<32x3x3x3xf16>, %b: tensor<32x1x1xf32>) on matrix {
  %0 = nn.conv %x, %w, %b <strides = [2, 2], dilations = [2, 2], pads = [2, 2, 0, 0]> : tensor<1x32x8x8xf16>
  %1 = nn.relu %0 : tensor<1x32x8x8xf16>
  tile.yield %1
}
// CHECK-LABEL: tile.kernel @strided
// CHECK-SAME:    on matrix scratch 2048 {
// CHECK-NEXT:    %[[PATCHES:.*]] = nn.im2col %{{.*}} <window = [3, 3], strides = [2, 2], dilations = [2, 2], pads = [2, 2, 0, 0]> : tensor<1x1x27x64xf16>
// CHECK-NEXT:    %[[ROWS:.*]] = nn.reshape %{{.*}} : tensor<1x32x27xf16>
// CHECK-NEXT:    %[[BIAS:.*]] = nn.reshape %{{.*}} : tensor<1x1x32x1xf32>
// CHECK-NEXT:    nn.matmul %[[ROWS]], %[[PATCHES]], %[[BIAS]] : tensor<1x1x32x64xf16>
// CHECK-NEXT:    nn.reshape %{{.*}} : tensor<1x32x8x8xf16>
// CHECK-NEXT:    nn.relu

// The padding of a quantised image is its zero point. The panel is 64 KiB however deep the patches are.
tile.kernel @grouped(%x: tensor<1x512x8x8xui8>, %w: tensor<64x256x3x3xi8>) on matrix {
  %0 = nn.conv %x, %w <pads = [1, 1, 1, 1], groups = 2, zero_points = [128, 0]> : tensor<1x64x8x8xi32>
  tile.yield %0
}
// CHECK-LABEL: tile.kernel @grouped
// CHECK-SAME:    on matrix scratch 65536 {
// CHECK-NEXT:    nn.im2col %{{.*}} <window = [3, 3], pads = [1, 1, 1, 1], groups = 2, fill = 128.0> : tensor<1x2x2304x64xui8>
// CHECK-NEXT:    nn.reshape %{{.*}} : tensor<2x32x2304xi8>
// CHECK-NEXT:    nn.matmul %{{.*}} <zero_points = [0, 128]> : tensor<1x2x32x64xi32>

// A pointwise convolution is a product of croutons as it stands, and the vector unit needs no patches.
tile.kernel @pointwise(%x: tensor<1x32x8x8xf16>, %w: tensor<32x32x1x1xf16>) on matrix {
  %0 = nn.conv %x, %w : tensor<1x32x8x8xf16>
  tile.yield %0
}
// CHECK-LABEL: tile.kernel @pointwise
// CHECK-SAME:    on matrix {
// CHECK-NEXT:    nn.conv

tile.kernel @depthwise(%x: tensor<1x32x8x8xf16>, %w: tensor<32x1x3x3xf16>) on vector {
  %0 = nn.conv %x, %w <groups = 32> : tensor<1x32x6x6xf16>
  tile.yield %0
}
// CHECK-LABEL: tile.kernel @depthwise
// CHECK-SAME:    on vector {
// CHECK-NEXT:    nn.conv
