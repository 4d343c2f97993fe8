// RUN: npu-opt %s --split-input-file --verify-diagnostics --convert-upstream-to-nn --check-each

// Upstream ops do not run here, so the result's sample gives the values to expect.
func.func @main(%x: tensor<2xf32> {nn.sample = #nn.data<[3.0, -1.0] : tensor<2xf32>>})
    -> (tensor<2xf32> {nn.sample = #nn.data<[6.0, 2.0] : tensor<2xf32>>}) {
  %square = arith.mulf %x, %x : tensor<2xf32>
  %y = arith.subf %square, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

// expected-error @below {{output 'output0' is 1 at [1], and was 2}}
func.func @main(%x: tensor<2xf32> {nn.sample = #nn.data<[3.0, -1.0] : tensor<2xf32>>})
    -> (tensor<2xf32> {nn.sample = #nn.data<[9.0, 2.0] : tensor<2xf32>>}) {
  %square = arith.mulf %x, %x : tensor<2xf32>
  return %square : tensor<2xf32>
}

// -----

// expected-error @below {{--check-each compared no value}}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %square = arith.mulf %x, %x : tensor<2xf32>
  return %square : tensor<2xf32>
}
