// RUN: %roundtrip
// RUN: %generic-roundtrip

func.func @main(%x: tensor<8x6xbf16>, %r: tensor<8x1xbf16>, %w: tensor<6x4xbf16>) -> tensor<8x4xbf16> {
  // CHECK: nugraph.graph(%x, %r, %w) -> (tensor<8x4xbf16>) matrix bf16 {
  %y = nugraph.graph(%x, %r, %w) -> (tensor<8x4xbf16>) matrix bf16 {
  ^bb0(%a: tensor<8x6xf32>, %s: tensor<8x1xf32>, %b: tensor<6x4xf32>):
    %scaled = nn.mul %a, %s : tensor<8x6xf32>
    %first = nn.matmul %scaled, %b : tensor<8x4xf32>
    // CHECK: nugraph.variant %first
    nugraph.variant %first
    %product = nn.matmul %a, %b : tensor<8x4xf32>
    // CHECK: nugraph.spill %product : tensor<8x4xf32>
    %stored = nugraph.spill %product : tensor<8x4xf32>
    // CHECK: nugraph.running %s <rate = -1.0> : tensor<8x1xf32>
    %peak = nugraph.running %s <rate = -1.0> : tensor<8x1xf32>
    // CHECK: nki.tensor_scalar %stored, %s <op0 = multiply> : tensor<8x4xf32>
    %second = nki.tensor_scalar %stored, %s <op0 = multiply> : tensor<8x4xf32>
    // CHECK: nugraph.variant %second by ["mul past matmul"]
    nugraph.variant %second by ["mul past matmul"]
  }
  func.return %y : tensor<8x4xbf16>
}

func.func @conditional(%x: tensor<8x6xf32>, %ramp: tensor<8x6xf32>, %fill: tensor<f32>) {
  %above = nugraph.compare %x, %fill <predicate = gt> : tensor<8x6xf32>
  // CHECK: %above = nugraph.compare %x, %fill <predicate = gt> : tensor<8x6xf32>
  %chosen = nugraph.select %above, %x, %fill : tensor<8x6xf32>
  // CHECK: %chosen = nugraph.select %above, %x, %fill : tensor<8x6xf32>
  %masked = nugraph.mask %ramp, %x, %fill : tensor<8x6xf32>
  // CHECK: %masked = nugraph.mask %ramp, %x, %fill : tensor<8x6xf32>
  %count = nugraph.narrow %above <to = i32> : tensor<8x6xi32>
  // CHECK: %count = nugraph.narrow %above <to = i32> : tensor<8x6xi32>
  return
}

func.func @rows(%x: tensor<2x4x6xf32>, %cache: tensor<8x6xf32>, %rows: tensor<3xi32>) {
  %taken = nugraph.take_rows %x, %rows <width = 6> : tensor<3x6xf32>
  // CHECK: %taken = nugraph.take_rows %x, %rows <width = 6> : tensor<3x6xf32>
  %updated = nugraph.put_rows %cache, %taken, %rows : tensor<8x6xf32>
  // CHECK: %updated = nugraph.put_rows %cache, %taken, %rows : tensor<8x6xf32>
  return
}

func.func @largest(%x: tensor<2x40xbf16>) {
  %places = nugraph.largest %x <k = 5> : tensor<2x5xi32>
  // CHECK: %places = nugraph.largest %x <k = 5> : tensor<2x5xi32>
  %values = nugraph.largest %x <k = 5, gives_values = true> : tensor<2x5xf32>
  // CHECK: %values = nugraph.largest %x <k = 5, gives_values = true> : tensor<2x5xf32>
  return
}
