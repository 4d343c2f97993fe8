// RUN: npu-opt %s --split-input-file --build-nugraph | filecheck %s

// A scale goes before the mask, whose fill it scales too.
// CHECK-LABEL: @main(%x: tensor<2x2xf32>
// CHECK: %[[S:.*]] = nn.mul
// CHECK: %[[FILL:.*]] = nn.constant -2.0e+09
// CHECK: nugraph.mask %{{.*}}, %[[S]], %[[FILL]]
// CHECK-NEXT: nugraph.variant
func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %m = nn.constant [0.0, -1.0e9, 0.0, 0.0] : tensor<2x2xf32>
  %c = nn.constant 2.0 : tensor<f32>
  %s = nn.add %x, %m : tensor<2x2xf32>
  %y = nn.mul %s, %c : tensor<2x2xf32>
  func.return %y : tensor<2x2xf32>
}

// -----

// But not if the fill would no longer hide.
// CHECK-LABEL: @main(%small: tensor<2x2xf32>
// CHECK: nugraph.mask
// CHECK: nn.mul
func.func @main(%small: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %m = nn.constant [0.0, -1.0e9, 0.0, 0.0] : tensor<2x2xf32>
  %c = nn.constant 0.125 : tensor<f32>
  %s = nn.add %small, %m : tensor<2x2xf32>
  %y = nn.mul %s, %c : tensor<2x2xf32>
  func.return %y : tensor<2x2xf32>
}

// -----

// Of two masks with one edge, the second is enough.
// CHECK-LABEL: @main(%twice: tensor<2x2xf32>
// CHECK: nugraph.mask
// CHECK-NOT: nugraph.mask
func.func @main(%twice: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %ones = nn.constant [1.0, 0.0, 1.0, 1.0] : tensor<2x2xf32>
  %m = nn.constant [0.0, -1.0e9, 0.0, 0.0] : tensor<2x2xf32>
  %s = nn.mul %twice, %ones : tensor<2x2xf32>
  %y = nn.add %s, %m : tensor<2x2xf32>
  func.return %y : tensor<2x2xf32>
}

// -----

// With different edges, both stay.
// CHECK-LABEL: @main(%band: tensor<2x2xf32>
// CHECK: nugraph.mask
// CHECK: nugraph.mask
func.func @main(%band: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %ones = nn.constant [1.0, 1.0, 0.0, 1.0] : tensor<2x2xf32>
  %m = nn.constant [0.0, -1.0e9, 0.0, 0.0] : tensor<2x2xf32>
  %s = nn.mul %band, %ones : tensor<2x2xf32>
  %y = nn.add %s, %m : tensor<2x2xf32>
  func.return %y : tensor<2x2xf32>
}
