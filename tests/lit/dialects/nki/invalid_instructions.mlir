// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{gives 8x6xf32, not 8x6xf16}}
  %y = nki.dma_copy %x : tensor<8x6xf16>
  return
}

// -----

func.func @main(%v: tensor<6xf32>) {
  // expected-error @+1 {{takes at least two axes}}
  %y = nki.dma_transpose %v : tensor<6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{gives 6x8xf32, not 8x6xf32}}
  %y = nki.nc_transpose %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>) {
  // expected-error @+1 {{cannot multiply 6x8xf32 by 6x4xf32}}
  %y = nki.nc_matmul %x, %w : tensor<8x4xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{takes 1 operands, not 2}}
  %y = nki.tensor_copy %x, %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%s: tensor<i1>) {
  // expected-error @+1 {{takes numbers}}
  %y = nki.memset %s : tensor<i1>
  return
}

// -----

func.func @main(%s: tensor<f32>) {
  // expected-error @+1 {{cannot reduce a scalar}}
  %y = nki.tensor_reduce %s <op = add> : tensor<f32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{has no operation 'divide'}}
  %y = nki.tensor_tensor %x, %x <op = divide> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{takes 2 operands, not 3}}
  %y = nki.tensor_scalar %x, %x, %x <op0 = add> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{needs <op1 = ...>}}
  %y = nki.scalar_tensor_tensor %x, %x, %x <op0 = add> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{has no parameter 'op'}}
  %y = nki.reciprocal %x <op = add> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{has no function 'sine'}}
  %y = nki.activation %x, %x, %x <op = sine> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{gives 8x1xf32, not 8x6xf32}}
  %y = nki.activation_reduce %x, %x, %x <op = exp> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{axes [2] must be increasing and lie within}}
  %y = nki.tensor_tensor_scan %x, %x <op0 = add, op1 = add, axis = 2> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{takes 3 operands, not 2}}
  %y = nki.tensor_copy_predicated %x, %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{takes 1 operand}}
  %y = nki.iota %x, %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{takes 3 operands, not 1}}
  %y = nki.affine_select %x : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{has no operation 'mean'}}
  %y = nki.tensor_scalar_reduce %x, %s <op0 = multiply, reduce_op = mean> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %c: tensor<8x1xf32>) {
  // expected-error @+1 {{has no comparison 'add'}}
  %y = nki.range_select %x, %x, %c, %c <comp_op0 = add, comp_op1 = less> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %c: tensor<8x1xf32>) {
  // expected-error @+1 {{has no comparison 'not_equal'}}
  %y = nki.range_select %x, %x, %c, %c <comp_op0 = less, comp_op1 = not_equal> : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<8x6xf32>, %i: tensor<3x1xi32>) {
  // expected-error @+1 {{works only between buffers}}
  %y = nki.dma_gather %x, %i : tensor<3x6xf32>
  return
}

// -----

func.func @main(%x: tensor<3x6xf32>, %i: tensor<3x1xi32>) {
  // expected-error @+1 {{works only between buffers}}
  %y = nki.dma_scatter %x, %i : tensor<8x6xf32>
  return
}

// -----

func.func @main(%x: tensor<3x8xf32>) {
  // expected-error @+1 {{works only between buffers}}
  %y = nki.max8 %x : tensor<3x8xf32>
  return
}

// -----

func.func @main(%x: tensor<3x8xf32>) {
  // expected-error @+1 {{works only between buffers}}
  %y = nki.nc_find_index8 %x, %x : tensor<3x8xf32>
  return
}

// -----

func.func @main(%x: tensor<3x8xf32>) {
  // expected-error @+1 {{works only between buffers}}
  %y = nki.nc_match_replace8 %x, %x, %x : tensor<3x8xf32>
  return
}
