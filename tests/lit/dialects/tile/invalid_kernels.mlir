// RUN: npu-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{matrix}}
tile.kernel @relu(%x: tensor<8x64xf16>) on scalar {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

// -----

// expected-error @+1 {{scratch must be a positive byte count}}
tile.kernel @relu(%x: tensor<8x64xf16>) on vector scratch -1 {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

// -----

// expected-error @+1 {{must run on 'matrix' or 'vector'}}
"tile.kernel"() <{sym_name = "k", engine = "scalar"}> ({
^bb0(%x: tensor<2xf32>):
  tile.yield %x
}) : () -> ()

// -----

// expected-error @+1 {{must be named by a plain identifier}}
"tile.kernel"() <{sym_name = "a b", engine = "vector"}> ({
^bb0(%x: tensor<2xf32>):
  tile.yield %x
}) : () -> ()

// -----

// expected-error @+1 {{Region 'region' at position 0 expected a single block, but got 0 blocks}}
"tile.kernel"() <{sym_name = "k", engine = "vector"}> ({
}) : () -> ()

// -----

tile.kernel @k(%x: tensor<2xf32>) on vector {
  // expected-error @+1 {{the body of 'tile.kernel' must end in a terminator}}
  %y = nn.relu %x : tensor<2xf32>
}

// -----

tile.kernel @k(%x: tensor<2xf32>) on vector {
  // expected-error @+1 {{must yield one whole tensor}}
  tile.yield %x[0:1]
}

// -----

// expected-error @+1 {{may hold only nn ops}}
tile.kernel @k(%x: tensor<2xf32>) on vector {
  %y = tile.output : tensor<2xf32>
  tile.yield %y
}

// -----

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}
// expected-error @+1 {{symbol @relu is defined twice}}
tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{must end a kernel}}
  tile.yield %x
}

// -----

func.func @main() {
  // expected-error @+1 {{must stand directly in a module}}
  tile.kernel @k(%x: tensor<2xf32>) on vector {
    tile.yield %x
  }
  return
}
