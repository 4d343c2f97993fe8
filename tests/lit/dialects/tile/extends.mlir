// RUN: npu-opt %s --split-input-file --verify-diagnostics | filecheck %s

// CHECK: %cache = tile.output extends 0 : tensor<2x8xf32>
func.func @main(%past: tensor<2x7xf32>) {
  %cache = tile.output extends 0 : tensor<2x8xf32>
  %t = tile.load %cache[0:2, 6:7] : !tile.tile<2x1xf32>
  tile.store %t -> %cache[0:2, 7:8]
  return
}

// -----

func.func @main(%past: tensor<2x7xf32>) {
  %cache = tile.output extends 0 : tensor<2x8xf32>
  %t = tile.load %cache[0:2, 0:2] : !tile.tile<2x2xf32>
  // expected-error @+1 {{cannot store into the argument that it extends}}
  tile.store %t -> %cache[0:2, 6:8]
  return
}

// -----

func.func @main(%past: tensor<2x7xf32>) {
  // expected-error @+1 {{extends an argument that is also read by itself}}
  %cache = tile.output extends 0 : tensor<2x8xf32>
  %t = tile.load %past : !tile.tile<2x7xf32>
  return
}

// -----

func.func @main(%past: tensor<2x7xf32>) {
  // expected-error @+1 {{3x8xf32 is not 2x7xf32 made longer on one axis}}
  %cache = tile.output extends 0 : tensor<3x8xf32>
  return
}

// -----

func.func @main(%past: tensor<2x7xf32>) {
  // expected-error @+1 {{has no argument 1 to extend}}
  %cache = tile.output extends 1 : tensor<2x8xf32>
  return
}
