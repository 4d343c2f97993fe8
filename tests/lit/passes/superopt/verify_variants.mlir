// RUN: npu-opt %s --split-input-file --verify-variants --verify-diagnostics

// ReLU cannot cross a product.
func.func @main(%x0: tensor<8x6xf32>, %w0: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %y = nugraph.graph(%x0, %w0) -> (tensor<8x4xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>, %w: tensor<6x4xf32>):
    %r = nn.relu %x : tensor<8x6xf32>
    %a = nn.matmul %r, %w : tensor<8x4xf32>
    nugraph.variant %a
    %p = nn.matmul %x, %w : tensor<8x4xf32>
    %b = nn.relu %p : tensor<8x4xf32>
    // expected-error @+1 {{this variant is refuted: NumPy gives}}
    nugraph.variant %b
  }
  func.return %y : tensor<8x4xf32>
}

// -----

// Nor can gamma, though on square shapes the result has the right type.
func.func @main(%x0: tensor<6x6xf32>, %gamma0: tensor<1x6xf32>, %w0: tensor<6x6xf32>) -> tensor<6x6xf32> {
  %y = nugraph.graph(%x0, %gamma0, %w0) -> (tensor<6x6xf32>) matrix f32 {
  ^bb0(%x: tensor<6x6xf32>, %gamma: tensor<1x6xf32>, %w: tensor<6x6xf32>):
    %g = nn.mul %x, %gamma : tensor<6x6xf32>
    %a = nn.matmul %g, %w : tensor<6x6xf32>
    nugraph.variant %a
    %p = nn.matmul %x, %w : tensor<6x6xf32>
    %b = nn.mul %p, %gamma : tensor<6x6xf32>
    // expected-error @+1 {{this variant is refuted: NumPy gives}}
    nugraph.variant %b
  }
  func.return %y : tensor<6x6xf32>
}

// -----

// x * d / d is x only where d is not 0.
func.func @main(%x0: tensor<8x6xf32>, %d0: tensor<8x1xf32>) -> tensor<8x6xf32> {
  %y = nugraph.graph(%x0, %d0) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>, %d: tensor<8x1xf32>):
    nugraph.variant %x
    %p = nn.mul %x, %d : tensor<8x6xf32>
    %q = nn.div %p, %d : tensor<8x6xf32>
    // expected-error @+1 {{this variant is refuted: NumPy gives nan}}
    nugraph.variant %q
  }
  func.return %y : tensor<8x6xf32>
}

// -----

// Online softmax is proved with its rescale, and refuted without it.
func.func @main(%x0: tensor<8x6xf32>, %v0: tensor<6x4xf32>) -> tensor<8x4xf32> {
  %y = nugraph.graph(%x0, %v0) -> (tensor<8x4xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>, %v: tensor<6x4xf32>):
    %m = nn.reduce %x <combine = max, axes = [1]> : tensor<8x1xf32>
    %d0 = nn.sub %x, %m : tensor<8x6xf32>
    %e0 = nn.exp %d0 : tensor<8x6xf32>
    %o0 = nn.matmul %e0, %v : tensor<8x4xf32>
    nugraph.variant %o0
    %m1 = nugraph.running %m <rate = -1.0> : tensor<8x1xf32>
    %d1 = nn.sub %x, %m1 : tensor<8x6xf32>
    %e1 = nn.exp %d1 : tensor<8x6xf32>
    %o1 = nn.matmul %e1, %v : tensor<8x4xf32>
    nugraph.variant %o1
    %m2 = nugraph.running %m <rate = 0.0> : tensor<8x1xf32>
    %d2 = nn.sub %x, %m2 : tensor<8x6xf32>
    %e2 = nn.exp %d2 : tensor<8x6xf32>
    %o2 = nn.matmul %e2, %v : tensor<8x4xf32>
    // expected-error @+1 {{this variant is refuted: NumPy gives}}
    nugraph.variant %o2
  }
  func.return %y : tensor<8x4xf32>
}

// -----

// Softmax without its maximum is equal over the reals.
func.func @main(%x0: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %y = nugraph.graph(%x0) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>):
    %m = nn.reduce %x <combine = max, axes = [1]> : tensor<8x1xf32>
    %d = nn.sub %x, %m : tensor<8x6xf32>
    %e = nn.exp %d : tensor<8x6xf32>
    %s = nn.reduce %e <combine = sum, axes = [1]> : tensor<8x1xf32>
    %a = nn.div %e, %s : tensor<8x6xf32>
    nugraph.variant %a
    %f = nn.exp %x : tensor<8x6xf32>
    %t = nn.reduce %f <combine = sum, axes = [1]> : tensor<8x1xf32>
    %b = nn.div %f, %t : tensor<8x6xf32>
    // expected-error @+1 {{this variant is unsafe in floats: it overflows}}
    nugraph.variant %b
  }
  func.return %y : tensor<8x6xf32>
}

// -----

// So is a difference of products, which cancels.
func.func @main(%x0: tensor<8x6xf32>, %z0: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %y = nugraph.graph(%x0, %z0) -> (tensor<8x6xf32>) matrix f32 {
  ^bb0(%x: tensor<8x6xf32>, %z: tensor<8x6xf32>):
    %d = nn.sub %x, %z : tensor<8x6xf32>
    %a = nn.mul %d, %d : tensor<8x6xf32>
    nugraph.variant %a
    %p = nn.mul %x, %d : tensor<8x6xf32>
    %q = nn.mul %z, %d : tensor<8x6xf32>
    %b = nn.sub %p, %q : tensor<8x6xf32>
    // expected-error @+1 {{this variant is unsafe in floats: it cancels}}
    nugraph.variant %b
  }
  func.return %y : tensor<8x6xf32>
}
