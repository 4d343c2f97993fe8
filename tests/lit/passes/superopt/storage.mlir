// RUN: npu-opt %s --build-nugraph | filecheck %s

// Rounded parts go straight into their stack, and an inner concatenation into the outer.
// CHECK-LABEL: @main
// CHECK: nugraph.graph
// CHECK-NOT: nugraph.graph
// CHECK: [[INNER:%\w+]] = nn.concat
// CHECK-NOT: nugraph.graph
// CHECK: nn.concat [[INNER]],
func.func @main(%x: tensor<8x16xf32>, %y: tensor<4x16x2xf32>) -> tensor<12x16x2xbf16> {
  %e = nn.exp %x : tensor<8x16xf32>
  %a = nn.cast %x <to = bf16> : tensor<8x16xbf16>
  %b = nn.cast %e <to = bf16> : tensor<8x16xbf16>
  %c = nn.cast %y <to = bf16> : tensor<4x16x2xbf16>
  %p = nn.reshape %a <shape = [8, 16, 1]> : tensor<8x16x1xbf16>
  %q = nn.reshape %b <shape = [8, 16, 1]> : tensor<8x16x1xbf16>
  %s = nn.concat %p, %q <axis = 2> : tensor<8x16x2xbf16>
  %t = nn.concat %s, %c <axis = 0> : tensor<12x16x2xbf16>
  func.return %t : tensor<12x16x2xbf16>
}
