// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{has 6 elements, which do not make shape [4]}}
  %y = nn.reshape %a <shape = [4]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{do not make shape [-2, -3]}}
  %y = nn.reshape %a <shape = [-2, -3]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{[0, 0] is not a permutation}}
  %y = nn.transpose %a <permutation = [0, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{starts must have 2 entries, not 1}}
  %y = nn.slice %a <starts = [0], sizes = [1]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{index 3 on axis 1 is outside 2x3xf32}}
  %y = nn.slice %a <starts = [0, 1], sizes = [2, 3]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{steps must be at least 1}}
  %y = nn.slice %a <starts = [0, 0], sizes = [1, 1], steps = [1, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{2x3xf32 does not broadcast to [3]}}
  %y = nn.broadcast %a <shape = [3]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{pads must have 4 entries, not 2}}
  %y = nn.pad %a <pads = [1, 1]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{does not fit [2, 3]}}
  %y = nn.pad %a <pads = [-2, 0, 0, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2xui8>) {
  // expected-error @+1 {{cannot hold the fill value -1.0}}
  %y = nn.pad %a <pads = [1, 1], fill = -1.0> : tensor<4xui8>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{factors must be at least 1}}
  %y = nn.repeat %a <factors = [1, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x4xf32>) {
  // expected-error @+1 {{may differ only on axis 0}}
  %y = nn.concat %a, %b <axis = 0> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{axes [2] must be increasing and lie within the rank}}
  %y = nn.concat %a, %b <axis = 2> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{indices must be integers}}
  %y = nn.gather %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{takes an NCHW image}}
  %y = nn.im2col %a <window = [1, 1]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x5x5xf32>) {
  // expected-error @+1 {{3 groups do not divide}}
  %y = nn.im2col %a <window = [1, 1], groups = 3> : tensor<2x3xf32>
  return
}
