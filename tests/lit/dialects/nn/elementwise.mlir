// RUN: %roundtrip
// RUN: %generic-roundtrip

// Every elementwise op.

func.func @main(%x: tensor<2x3xf32>, %row: tensor<3xf32>, %p: tensor<2x3xi1>, %q: tensor<2x3xi8>, %sum: tensor<2x3xi32>, %scale: tensor<f32>, %zero: tensor<i8>) {
// CHECK: func.func @main(%x: tensor<2x3xf32>, %row: tensor<3xf32>, %p: tensor<2x3xi1>, %q: tensor<2x3xi8>, %sum: tensor<2x3xi32>, %scale: tensor<f32>, %zero: tensor<i8>) {
  %add_of = nn.add %x, %row : tensor<2x3xf32>
  // CHECK: %add_of = nn.add %x, %row : tensor<2x3xf32>
  %sub_of = nn.sub %x, %row : tensor<2x3xf32>
  // CHECK: %sub_of = nn.sub %x, %row : tensor<2x3xf32>
  %mul_of = nn.mul %x, %row : tensor<2x3xf32>
  // CHECK: %mul_of = nn.mul %x, %row : tensor<2x3xf32>
  %div_of = nn.div %x, %row : tensor<2x3xf32>
  // CHECK: %div_of = nn.div %x, %row : tensor<2x3xf32>
  %pow_of = nn.pow %x, %row : tensor<2x3xf32>
  // CHECK: %pow_of = nn.pow %x, %row : tensor<2x3xf32>
  %maximum_of = nn.maximum %x, %row : tensor<2x3xf32>
  // CHECK: %maximum_of = nn.maximum %x, %row : tensor<2x3xf32>
  %minimum_of = nn.minimum %x, %row : tensor<2x3xf32>
  // CHECK: %minimum_of = nn.minimum %x, %row : tensor<2x3xf32>
  %neg_of = nn.neg %x : tensor<2x3xf32>
  // CHECK: %neg_of = nn.neg %x : tensor<2x3xf32>
  %abs_of = nn.abs %x : tensor<2x3xf32>
  // CHECK: %abs_of = nn.abs %x : tensor<2x3xf32>
  %sign_of = nn.sign %x : tensor<2x3xf32>
  // CHECK: %sign_of = nn.sign %x : tensor<2x3xf32>
  %relu_of = nn.relu %x : tensor<2x3xf32>
  // CHECK: %relu_of = nn.relu %x : tensor<2x3xf32>
  %exp_of = nn.exp %x : tensor<2x3xf32>
  // CHECK: %exp_of = nn.exp %x : tensor<2x3xf32>
  %log_of = nn.log %x : tensor<2x3xf32>
  // CHECK: %log_of = nn.log %x : tensor<2x3xf32>
  %sqrt_of = nn.sqrt %x : tensor<2x3xf32>
  // CHECK: %sqrt_of = nn.sqrt %x : tensor<2x3xf32>
  %sin_of = nn.sin %x : tensor<2x3xf32>
  // CHECK: %sin_of = nn.sin %x : tensor<2x3xf32>
  %cos_of = nn.cos %x : tensor<2x3xf32>
  // CHECK: %cos_of = nn.cos %x : tensor<2x3xf32>
  %tanh_of = nn.tanh %x : tensor<2x3xf32>
  // CHECK: %tanh_of = nn.tanh %x : tensor<2x3xf32>
  %erf_of = nn.erf %x : tensor<2x3xf32>
  // CHECK: %erf_of = nn.erf %x : tensor<2x3xf32>
  %sigmoid_of = nn.sigmoid %x : tensor<2x3xf32>
  // CHECK: %sigmoid_of = nn.sigmoid %x : tensor<2x3xf32>
  %floor_of = nn.floor %x : tensor<2x3xf32>
  // CHECK: %floor_of = nn.floor %x : tensor<2x3xf32>
  %ceil_of = nn.ceil %x : tensor<2x3xf32>
  // CHECK: %ceil_of = nn.ceil %x : tensor<2x3xf32>
  %round_of = nn.round %x : tensor<2x3xf32>
  // CHECK: %round_of = nn.round %x : tensor<2x3xf32>
  %both = nn.and %p, %p : tensor<2x3xi1>
  // CHECK: %both = nn.and %p, %p : tensor<2x3xi1>
  %either = nn.or %p, %p : tensor<2x3xi1>
  // CHECK: %either = nn.or %p, %p : tensor<2x3xi1>
  %other = nn.not %p : tensor<2x3xi1>
  // CHECK: %other = nn.not %p : tensor<2x3xi1>
  %less = nn.compare %x, %row <predicate = lt> : tensor<2x3xi1>
  // CHECK: %less = nn.compare %x, %row <predicate = lt> : tensor<2x3xi1>
  %chosen = nn.select %p, %x, %row : tensor<2x3xf32>
  // CHECK: %chosen = nn.select %p, %x, %row : tensor<2x3xf32>
  %narrow = nn.cast %x <to = bf16> : tensor<2x3xbf16>
  // CHECK: %narrow = nn.cast %x <to = bf16> : tensor<2x3xbf16>
  %coded = nn.quantize %x, %scale, %zero : tensor<2x3xi8>
  // CHECK: %coded = nn.quantize %x, %scale, %zero : tensor<2x3xi8>
  %decoded = nn.dequantize %q, %scale, %zero : tensor<2x3xf32>
  // CHECK: %decoded = nn.dequantize %q, %scale, %zero : tensor<2x3xf32>
  %recoded = nn.requantize %sum, %scale, %zero : tensor<2x3xi8>
  // CHECK: %recoded = nn.requantize %sum, %scale, %zero : tensor<2x3xi8>
  %noted = nn.relu %x {note = "kept"} : tensor<2x3xf32> loc("block/relu")
  // CHECK: %noted = nn.relu %x {note = "kept"} : tensor<2x3xf32> loc("block/relu")
  return
}
