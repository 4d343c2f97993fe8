// RUN: npu-opt %s --split-input-file --pass-pipeline=fold-tables | filecheck %s

// CHECK-LABEL: @large
// CHECK:       %[[TABLE:.*]] = nn.constant {{.*}} : tensor<30000x3x32xf32>
// CHECK-NEXT:  %[[ROWS:.*]] = nn.gather %[[TABLE]], {{.*}} : tensor<1x8x3x32xf32>
// CHECK-NEXT:  nn.reshape %[[ROWS]] {{.*}}: tensor<1x8x96xf32>
func.func @large(%ids: tensor<1x8xi64>) -> tensor<1x8x96xf32> {
  %table = nn.constant 0.5 : tensor<30000x96xf32>
  %0 = nn.gather %table, %ids : tensor<1x8x96xf32>
  return %0 : tensor<1x8x96xf32>
}

// -----

// A small table costs little to load, and a row of 100 has no fold.
// CHECK-LABEL: @left_alone
// CHECK-NOT:   nn.reshape
func.func @left_alone(%ids: tensor<8xi64>) -> (tensor<8x96xf32>, tensor<8x100xf32>) {
  %small = nn.constant 0.5 : tensor<512x96xf32>
  %odd = nn.constant 0.5 : tensor<30000x100xf32>
  %0 = nn.gather %small, %ids : tensor<8x96xf32>
  %1 = nn.gather %odd, %ids : tensor<8x100xf32>
  return %0, %1 : tensor<8x96xf32>, tensor<8x100xf32>
}
