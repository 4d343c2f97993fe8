// RUN: npu-opt %s --print-op-stats -o /dev/null 2>&1 | filecheck %s
// RUN: npu-opt %s --print-op-stats=json -o /dev/null 2>&1 | filecheck %s --check-prefix=JSON

// CHECK: Operations encountered:
// CHECK: func.return , 1
// CHECK-NEXT: nn.tanh , 2
// JSON: "nn.tanh": 2
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = nn.tanh %x : tensor<4xf32>
  %b = nn.tanh %a : tensor<4xf32>
  return %b : tensor<4xf32>
}
