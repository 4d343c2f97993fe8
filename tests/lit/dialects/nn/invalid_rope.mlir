// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{the last axis of 2x3xf32 does not divide into pairs}}
  %y = nn.rope %x, %x, %x : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>, %table: tensor<2x4xf32>) {
  // expected-error @+1 {{must broadcast to 4xf32}}
  %y = nn.rope %x, %table, %table : tensor<4xf32>
  return
}
