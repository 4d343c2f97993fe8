// RUN: npu-opt %s --split-input-file --verify-diagnostics --set-target=name=trn2 --select-variant

// expected-error @+1 {{@main is at the level nn; run build-nugraph,synthesize-isa,fuse-nodes first}}
func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %y = nn.exp %x : tensor<8x6xf32>
  func.return %y : tensor<8x6xf32>
}

// -----

func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{a variant is not made of loop nests; run synthesize-isa and fuse-nodes first}}
  %y = nugraph.graph(%x) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%a: tensor<8x6xf32>):
    %e = nn.exp %a : tensor<8x6xf32>
    nugraph.variant %e
  }
  func.return %y : tensor<8x6xf32>
}

// -----

func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{'output0' is not computed by a nuGraph}}
  func.return %x : tensor<8x6xf32>
}

// -----

// expected-error @+1 {{'input0' is float64, which Trainium lacks}}
func.func @main(%x: tensor<8xf64>) -> tensor<8xf64> {
  func.return %x : tensor<8xf64>
}

// -----

func.func @main(%x: tensor<8x6xf32>, %new: tensor<3x6xf32>, %i: tensor<3xi32>) -> tensor<3x6xf32> {
  // expected-error @+1 {{'nugraph.put_rows' overwrites a tensor that must stay as it is; give it a copy}}
  %y = nugraph.put_rows %x, %new, %i : tensor<8x6xf32>
  %z = nugraph.take_rows %y, %i <width = 6> : tensor<3x6xf32>
  func.return %z : tensor<3x6xf32>
}

// -----

func.func @main(%x: tensor<8x6xf32>, %i: tensor<3xi32>) -> tensor<3x8xf32> {
  %t = nn.transpose %x <permutation = [1, 0]> : tensor<6x8xf32>
  // expected-error @+1 {{'nugraph.take_rows' needs its operands whole in HBM; run build-nugraph first}}
  %y = nugraph.take_rows %t, %i <width = 8> : tensor<3x8xf32>
  func.return %y : tensor<3x8xf32>
}
