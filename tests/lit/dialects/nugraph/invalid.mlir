// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%x0: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{with at least one variant}}
  %y = nugraph.graph(%x0) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>):
    %e = nn.exp %x : tensor<8x6xf32>
  }
  func.return %y : tensor<8x6xf32>
}

// -----

func.func @main(%x0: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{has results of shapes}}
  %y = nugraph.graph(%x0) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>):
    %t = nn.transpose %x <permutation = [1, 0]> : tensor<6x8xf32>
    nugraph.variant %t
  }
  func.return %y : tensor<8x6xf32>
}

// -----

func.func @main(%x0: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{holds only f32 tensors}}
  %y = nugraph.graph(%x0) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>):
    %h = nn.cast %x <to = f16> : tensor<8x6xf16>
    nugraph.variant %h
  }
  func.return %y : tensor<8x6xf32>
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{must be inside nugraph.graph}}
  nugraph.variant %x
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{gives 8x6xf32, not 6x8xf32}}
  %y = nugraph.spill %x : tensor<6x8xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{'running' needs <rate = ...>}}
  %y = nugraph.running %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{predicate must be one of}}
  %y = nugraph.compare %x, %x <predicate = above> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{Expected 3 operands, but got 2}}
  %y = nugraph.select %x, %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{fills with one number}}
  %y = nugraph.mask %x, %x, %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{gives 8x6xi32, not 8x6xf32}}
  %y = nugraph.narrow %x <to = i32> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %i: tensor<3xi32>) {
  // expected-error @+1 {{8x6xf32 is not made of rows of 5}}
  %y = nugraph.take_rows %x, %i <width = 5> : tensor<3x5xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %i: tensor<3xf32>) {
  // expected-error @+1 {{rows must be a vector of integers, not 3xf32}}
  %y = nugraph.take_rows %x, %i <width = 6> : tensor<3x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %i: tensor<3xi32>) {
  // expected-error @+1 {{8x6xf32 is not 3 rows of a matrix 8x6xf32}}
  %y = nugraph.put_rows %x, %x, %i : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3x8xf32>) {
  // expected-error @+1 {{takes a matrix}}
  %y = nugraph.largest %x <k = 3> : tensor<2x3xi32>
  return
}
