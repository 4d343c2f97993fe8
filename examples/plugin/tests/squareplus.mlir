// RUN: npu-opt %s | filecheck %s
// RUN: xdsl-opt %s -p divide-to-multiply | filecheck %s

// CHECK: nn.squareplus %x <b = 2.0> : tensor<8x32xf32>
func.func @main(%x: tensor<8x32xf32>) -> tensor<8x32xf32> {
  %y = nn.squareplus %x <b = 2.0> : tensor<8x32xf32>
  func.return %y : tensor<8x32xf32>
}
