// RUN: npu-opt %s --split-input-file --verify-diagnostics --divide-to-multiply --mlir-print-debuginfo | filecheck %s

// CHECK:      %[[QUARTER:.*]] = nn.constant 0.25 : tensor<f32>
// CHECK-NEXT: nn.mul %x, %[[QUARTER]] : tensor<8xf32> loc("scale")
func.func @scaled(%x: tensor<8xf32>) -> tensor<8xf32> {
  %four = nn.constant 4.0 : tensor<f32>
  %y = nn.div %x, %four : tensor<8xf32> loc("scale")
  func.return %y : tensor<8xf32>
}

// -----

func.func @by_zero(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = nn.constant 0.0 : tensor<f32>
  // expected-error @below {{this divides by zero}}
  %y = nn.div %x, %zero : tensor<8xf32>
  func.return %y : tensor<8xf32>
}
