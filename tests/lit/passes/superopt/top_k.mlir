// RUN: npu-opt %s --split-input-file --build-nugraph | filecheck %s

// Two picks are maxima, inside a graph.
// CHECK-LABEL: @main(%two
// CHECK-NOT: nugraph.largest
// CHECK: combine = max
func.func @main(%two: tensor<4x100xf32>) -> tensor<4x2xi32> {
  %y = nn.top_k %two <axis = 1, k = 2> : tensor<4x2xi32>
  func.return %y : tensor<4x2xi32>
}

// -----

// CHECK-LABEL: @main(%more
// CHECK-NEXT: nugraph.largest %more <k = 10> : tensor<4x10xi32>
func.func @main(%more: tensor<4x100xf32>) -> tensor<4x10xi32> {
  %y = nn.top_k %more <axis = 1, k = 10> : tensor<4x10xi32>
  func.return %y : tensor<4x10xi32>
}

// -----

// A long row is cut into chunks, whose best then compete.
// CHECK-LABEL: @main(%long
// CHECK: nugraph.largest %{{.*}} <k = 10, gives_values = true> : tensor<64x10xf32>
// CHECK: nugraph.largest %{{.*}} <k = 10> : tensor<64x10xi32>
// CHECK: nugraph.largest %{{.*}} <k = 10> : tensor<1x10xi32>
func.func @main(%long: tensor<1x40960xf32>) -> tensor<1x10xi32> {
  %y = nn.top_k %long <axis = 1, k = 10> : tensor<1x10xi32>
  func.return %y : tensor<1x10xi32>
}
