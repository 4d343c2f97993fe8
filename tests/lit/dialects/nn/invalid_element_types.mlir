// RUN: npu-opt %s --split-input-file --verify-diagnostics

// Each op on an element type that it does not take.

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.sub %a, %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.mul %a, %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.div %a, %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.pow %a, %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.maximum %a, %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.minimum %a, %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.abs %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.sign %a : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.log %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.sqrt %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.sin %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.cos %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.tanh %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.erf %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.sigmoid %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.floor %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.ceil %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.round %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xf32>) {
  // expected-error @+1 {{takes booleans, not 2xf32}}
  %y = nn.and %a, %a : tensor<2xf32>
  return
}

// -----

func.func @main(%a: tensor<2xf32>) {
  // expected-error @+1 {{takes booleans, not 2xf32}}
  %y = nn.or %a, %a : tensor<2xf32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.rms_norm %a <axes = [0]> : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.gelu %a : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.cumsum %a <axis = 0> : tensor<2xi1>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{takes numbers, not 2xi1}}
  %y = nn.top_k %a <axis = 0, k = 1> : tensor<1xi32>
  return
}
