// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main() {
  // expected-error @+1 {{3xf32 needs 1 or 3 elements, not 2}}
  %c = nn.constant [1.0, 2.0] : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{needs 1 or 3 elements, not 0}}
  %c = nn.constant [] : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{i8 cannot hold 128}}
  %c = nn.constant 128 : tensor<i8>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{ui64 cannot hold -1}}
  %c = nn.constant -1 : tensor<ui64>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{i32 cannot hold 1.5}}
  %c = nn.constant 1.5 : tensor<i32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{i1 cannot hold 2}}
  %c = nn.constant 2 : tensor<i1>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{a boolean must be 00 or 01}}
  %c = nn.constant "0x02" : tensor<i1>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{expected hex digits}}
  %c = nn.constant "003C" : tensor<f16>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{not whole elements of f16}}
  %c = nn.constant "0x003C00" : tensor<f16>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{must be static and at least 1}}
  %c = nn.constant 1.0 : tensor<?xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{must be static and at least 1}}
  %c = nn.constant 1.0 : tensor<0xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{expected a tensor, found f32}}
  %c = nn.constant 1.0 : f32
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{element type i4 is not supported}}
  %c = nn.constant 1 : tensor<2xi4>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{named by the hex digits of its digest}}
  %c = nn.constant weight "../w.bin" : tensor<2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{the recipe gives 2xf32, not 2xf16}}
  %c = nn.constant neg(1.0 : tensor<2xf32>) : tensor<2xf16>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{takes 2 operands, not 1}}
  %c = nn.constant add(1.0 : tensor<2xf32>) : tensor<2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{holds 2xf32 but gives 3xf32}}
  %c = "nn.constant"() <{value = #nn.data<1.0 : tensor<2xf32>>}> : () -> tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{1.000000e+00 : f64 should be of base attribute nn.data}}
  %c = "nn.constant"() <{value = 1.0}> : () -> tensor<f64>
  return
}
