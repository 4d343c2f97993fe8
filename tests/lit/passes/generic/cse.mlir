// RUN: npu-opt %s --cse --check-each | filecheck %s

// Fills of 0.0 and -0.0 are not the same.
// CHECK:      %a = nn.tanh %x
// CHECK-NEXT: %sum = nn.add %a, %a
// CHECK-NEXT: %plus = nn.pad %sum
// CHECK-NEXT: %minus = nn.pad %sum
// CHECK-NEXT: func.return %plus, %minus
func.func @main(%x: tensor<4xf32>) -> (tensor<6xf32>, tensor<6xf32>) {
  %a = nn.tanh %x : tensor<4xf32>
  %b = nn.tanh %x : tensor<4xf32>
  %unused = nn.exp %x : tensor<4xf32>
  %sum = nn.add %a, %b : tensor<4xf32>
  %plus = nn.pad %sum <pads = [1, 1]> : tensor<6xf32>
  %minus = nn.pad %sum <pads = [1, 1], fill = -0.0> : tensor<6xf32>
  return %plus, %minus : tensor<6xf32>, tensor<6xf32>
}
