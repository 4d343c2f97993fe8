// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{shapes [2, 3] and [2] do not broadcast}}
  %y = nn.add %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf16>) {
  // expected-error @+1 {{must have one element type, but are 2x3xf32 and 2x3xf16}}
  %y = nn.add %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.exp %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.neg %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{takes booleans, not 2x3xf32}}
  %y = nn.not %a : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{predicate must be one of eq, ne}}
  %y = nn.compare %a, %b <predicate = less> : tensor<2x3xi1>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>, %c: tensor<2x3xf32>) {
  // expected-error @+1 {{the condition must be boolean}}
  %y = nn.select %a, %b, %c : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{element type index is not supported}}
  %y = nn.cast %a <to = index> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<f32>, %c: tensor<f32>) {
  // expected-error @+1 {{takes two floats and an integer}}
  %y = nn.quantize %a, %b, %c : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<f32>, %c: tensor<f32>) {
  // expected-error @+1 {{takes an integer, a float, an integer}}
  %y = nn.dequantize %a, %b, %c : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>, %b: tensor<f16>, %c: tensor<i8>) {
  // expected-error @+1 {{an f32 multiplier}}
  %y = nn.requantize %a, %b, %c : tensor<2xi8>
  return
}
