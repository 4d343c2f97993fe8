// RUN: npu-opt %s --split-input-file --pass-pipeline=pad-rows | filecheck %s
// RUN: npu-opt %s --split-input-file --pass-pipeline='pad-rows{multiple=32}' | filecheck %s --check-prefix=WIDE

// Queries keep the new rows. Keys and values lose them, so no mask is needed.
// CHECK-LABEL: @attention
// CHECK:       nn.pad {{.*}} : tensor<1x40x8xf32>
// CHECK:       %[[TURNED:.*]] = nn.transpose {{.*}} : tensor<1x8x40xf32>
// CHECK:       %[[KEYS:.*]] = nn.slice %[[TURNED]] {{.*}} : tensor<1x8x37xf32>
// CHECK:       nn.matmul %{{.*}}, %[[KEYS]] : tensor<1x40x37xf32>
// CHECK:       %[[WEIGHTS:.*]] = nn.softmax {{.*}} : tensor<1x40x37xf32>
// CHECK:       %[[VALUES:.*]] = nn.slice {{.*}} : tensor<1x37x8xf32>
// CHECK:       nn.matmul %[[WEIGHTS]], %[[VALUES]] : tensor<1x40x8xf32>
// CHECK-NEXT:  %[[Y:.*]] = nn.slice {{.*}} : tensor<1x37x8xf32>
// CHECK-NEXT:  return %[[Y]]
// WIDE:        nn.softmax {{.*}} : tensor<1x64x37xf32>
func.func @attention(%x: tensor<1x37x8xf32>) -> tensor<1x37x8xf32> {
  %w = nn.constant 0.5 : tensor<8x8xf32>
  %0 = nn.matmul %x, %w : tensor<1x37x8xf32>
  %1 = nn.transpose %0 <permutation = [0, 2, 1]> : tensor<1x8x37xf32>
  %2 = nn.matmul %0, %1 : tensor<1x37x37xf32>
  %3 = nn.softmax %2 <axes = [2]> : tensor<1x37x37xf32>
  %4 = nn.matmul %3, %0 : tensor<1x37x8xf32>
  return %4 : tensor<1x37x8xf32>
}

// -----

// CHECK-LABEL: @over_the_rows
// CHECK:       %[[CROPPED:.*]] = nn.slice {{.*}} : tensor<37x8xf32>
// CHECK-NEXT:  nn.softmax %[[CROPPED]]
func.func @over_the_rows(%x: tensor<37x8xf32>) -> tensor<37x8xf32> {
  %w = nn.constant 0.5 : tensor<8x8xf32>
  %0 = nn.matmul %x, %w : tensor<37x8xf32>
  %1 = nn.softmax %0 <axes = [0]> : tensor<37x8xf32>
  return %1 : tensor<37x8xf32>
}
