// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{unknown op 'nn.rleu'; did you mean 'nn.relu'?}}
  %y = nn.rleu %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{use of undefined value %z}}
  %y = nn.relu %z : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{'nn.relu' op gives 2x3xf32, not 3x2xf32}}
  %y = nn.relu %x : tensor<3x2xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has no parameter 'axis'; did you mean 'axes'?}}
  %y = nn.softmax %x <axis = [1]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{'softmax' needs <axes = ...>}}
  %y = nn.softmax %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{parameter 'axes' is given twice}}
  %y = nn.softmax %x <axes = [1], axes = [0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{Expected 2 operands, but got 1}}
  %y = nn.add %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{property 'operator' is not defined by the operation 'nn.relu'}}
  %y = "nn.relu"(%x) <{operator = #nn.operator<exp>}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{property 'slope' is not defined by the operation 'nn.relu'}}
  %y = "nn.relu"(%x) <{operator = #nn.operator<relu>, slope = 1}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{Expected 1 result, but got 0}}
  "nn.relu"(%x) <{operator = #nn.operator<relu>}> : (tensor<2x3xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{use of undefined value %z}}
  %y = "nn.relu"(%z) <{operator = #nn.operator<relu>}> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: f32) {
  // expected-error @+1 {{operand 'input' at position 0 does not verify: f32 should be of base attribute tensor}}
  %y = nn.relu %x : tensor<f32>
  return
}
