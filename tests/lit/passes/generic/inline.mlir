// RUN: npu-opt %s --split-input-file --verify-diagnostics --inline | filecheck %s

// A private function goes once it is inlined, and a public one stays.
// CHECK-NOT: @hidden
// CHECK:      func.func @shown(%x: tensor<4xf32>)
// CHECK-NEXT:   nn.tanh %x
// CHECK:      func.func @main(%x: tensor<4xf32>)
// CHECK-NEXT:   %[[A:.*]] = nn.tanh %x
// CHECK-NEXT:   %[[B:.*]] = nn.tanh %[[A]]
// CHECK-NEXT:   func.return %[[B]]
func.func private @hidden(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.tanh %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
func.func @shown(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = call @hidden(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = call @shown(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = call @hidden(%0) : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{@main calls itself}}
  %0 = call @main(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
