// RUN: npu-opt %s --split-input-file --pass-pipeline='set-target{name=sm8650 vtcm=1MiB},split-tiles' | filecheck %s
// RUN: npu-opt %s --split-input-file --pass-pipeline='set-target{name=sm8650 vtcm=1MiB},split-tiles{split-batches=true images=columns}' | filecheck %s --check-prefixes=HEADS,COLUMNS
// RUN: not npu-opt %s --split-input-file --pass-pipeline='set-target,split-tiles{share=0}' 2>&1 | filecheck %s --check-prefix=SHARE

// SHARE: split-tiles: share must be more than 0

// What fits is left alone.
// CHECK-LABEL: @fits
// CHECK-NEXT:  nn.tanh
// CHECK-NEXT:  nn.exp
// CHECK-NEXT:  return
func.func @fits(%x: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %0 = nn.tanh %x : tensor<32x32xf32>
  %1 = nn.exp %0 : tensor<32x32xf32>
  return %1 : tensor<32x32xf32>
}

// -----

// Blocks overlap by their halos, and only those at the edges are padded there.
// CHECK-LABEL: @blocks
// CHECK:       nn.slice {{.*}} <starts = [0, 0, 0, 0], sizes = [1, 3, 66, 50]>
// CHECK:       nn.conv {{.*}} <pads = [1, 1, 0, 0]> : tensor<1x64x65x49xf32>
// CHECK:       nn.conv {{.*}} <pads = [1, 1, 0, 0]> : tensor<1x3x64x48xf32>
// CHECK:       nn.slice {{.*}} <starts = [0, 0, 62, 46], sizes = [1, 3, 68, 50]>
// CHECK:       nn.conv {{.*}} <pads = [0, 0, 0, 1]> : tensor<1x64x66x49xf32>
// CHECK:       nn.concat {{.*}} <axis = 3> : tensor<1x3x64x96xf32>
// CHECK:       nn.concat {{.*}} <axis = 2> : tensor<1x3x512x96xf32>
// COLUMNS-LABEL: @blocks
// COLUMNS-NOT:   nn.concat {{.*}} <axis = 2>
// COLUMNS:       return
func.func @blocks(%x: tensor<1x3x512x96xf32>) -> tensor<1x3x512x96xf32> {
  %up = nn.constant 0.5 : tensor<64x3x3x3xf32>
  %down = nn.constant 0.5 : tensor<3x64x3x3xf32>
  %0 = nn.conv %x, %up <pads = [1, 1, 1, 1]> : tensor<1x64x512x96xf32>
  %1 = nn.conv %0, %down <pads = [1, 1, 1, 1]> : tensor<1x3x512x96xf32>
  return %1 : tensor<1x3x512x96xf32>
}

// -----

// A wide hidden layer is never whole: each slice of it adds to the sum of those before.
// CHECK-LABEL: @hidden_layer
// CHECK-NOT:   tensor<128x4096xf32>
// CHECK:       %[[HIDDEN:.*]] = nn.gelu
// CHECK:       %[[SUM:.*]] = nn.matmul %[[HIDDEN]], %{{[0-9]+}} {{.*}}: tensor<128x512xf32>
// CHECK:       %[[NEXT:.*]] = nn.gelu
// CHECK:       nn.matmul %[[NEXT]], %{{[0-9]+}}, %[[SUM]]
// CHECK-NOT:   nn.concat
func.func @hidden_layer(%x: tensor<128x512xf32>, %up: tensor<512x4096xf32>, %down: tensor<4096x512xf32>) -> tensor<128x512xf32> {
  %0 = nn.matmul %x, %up : tensor<128x4096xf32>
  %1 = nn.gelu %0 : tensor<128x4096xf32>
  %2 = nn.matmul %1, %down : tensor<128x512xf32>
  return %2 : tensor<128x512xf32>
}

// -----

// The scores of one head fit, so attention is cut only on request, and then the heads are joined at the end.
// CHECK-LABEL: @attention
// CHECK:       nn.softmax {{.*}} : tensor<1x8x256x256xf32>
// HEADS-LABEL: @attention
// HEADS-NOT:   tensor<1x8x256x256xf32>
// HEADS:       nn.softmax {{.*}} : tensor<1x2x256x256xf32>
// HEADS:       nn.concat {{.*}} <axis = 1> : tensor<1x8x256x32xf32>
func.func @attention(%q: tensor<1x8x256x32xf32>, %k: tensor<1x8x32x256xf32>, %v: tensor<1x8x256x32xf32>) -> tensor<1x8x256x32xf32> {
  %0 = nn.matmul %q, %k : tensor<1x8x256x256xf32>
  %1 = nn.softmax %0 <axes = [3]> : tensor<1x8x256x256xf32>
  %2 = nn.matmul %1, %v : tensor<1x8x256x32xf32>
  return %2 : tensor<1x8x256x32xf32>
}
