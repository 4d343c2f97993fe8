// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='build-nugraph' | filecheck %s

// A transpose stays inside a graph. A real reshape is where the graph is cut.
// CHECK: %[[A:.*]] = nugraph.graph(%x)
// CHECK: nn.transpose
// CHECK: nn.exp
// CHECK: %[[B:.*]] = nn.reshape %[[A]]
// CHECK: nugraph.graph(%[[B]])
// CHECK: nn.relu
func.func @main(%x: tensor<8x6xf32>) -> tensor<4x12xf32> {
  %t = nn.transpose %x <permutation = [1, 0]> : tensor<6x8xf32>
  %e = nn.exp %t : tensor<6x8xf32>
  %r = nn.reshape %e <shape = [4, 12]> : tensor<4x12xf32>
  %y = nn.relu %r : tensor<4x12xf32>
  func.return %y : tensor<4x12xf32>
}

// -----

func.func @main(%x: tensor<1x1x4x4xf32>, %w: tensor<2x1x3x3xf32>) -> tensor<1x2x2x2xf32> {
  // expected-error @+1 {{convolution and pooling are not supported on Trainium; write a sum of shifted slices}}
  %y = nn.conv %x, %w : tensor<1x2x2x2xf32>
  func.return %y : tensor<1x2x2x2xf32>
}

// -----

func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %third = nn.constant 0.3 : tensor<f32>
  // expected-error @+1 {{takes only the exponents 0.5 and 1 to 8}}
  %y = nn.pow %x, %third : tensor<8x6xf32>
  func.return %y : tensor<8x6xf32>
}

// -----

// The doubling steps that ONNX's CumSum is imported as are one scan.
// CHECK-LABEL: @running_sum
// CHECK-NOT: nn.add
// CHECK: nn.cumsum {{.*}}<axis = 1>
// CHECK-NOT: nn.add
func.func @running_sum(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %p = nn.pad %x <pads = [0, 1, 0, -1]> : tensor<4x4xf32>
  %a = nn.add %x, %p : tensor<4x4xf32>
  %q = nn.pad %a <pads = [0, 2, 0, -2]> : tensor<4x4xf32>
  %y = nn.add %a, %q : tensor<4x4xf32>
  func.return %y : tensor<4x4xf32>
}

// -----

// With five columns they are one step short, and sum a window of four.
// CHECK-LABEL: @window
// CHECK-NOT: nn.cumsum
func.func @window(%x: tensor<4x5xf32>) -> tensor<4x5xf32> {
  %p = nn.pad %x <pads = [0, 1, 0, -1]> : tensor<4x5xf32>
  %a = nn.add %x, %p : tensor<4x5xf32>
  %q = nn.pad %a <pads = [0, 2, 0, -2]> : tensor<4x5xf32>
  %y = nn.add %a, %q : tensor<4x5xf32>
  func.return %y : tensor<4x5xf32>
}
