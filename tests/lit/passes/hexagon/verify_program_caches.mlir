// RUN: npu-opt %s --verify-diagnostics --pass-pipeline='set-target,convert-tile-to-vtcm,pack-vtcm,verify-program'

// The argument counts as written, and the rest of the output does not.
func.func @main(%past: tensor<2x7xf32>) -> tensor<2x9xf32> {
  %cache = tile.output extends 0 : tensor<2x9xf32>
  %t = tile.load %cache[0:2, 6:7] : !tile.tile<2x1xf32>
  tile.store %t -> %cache[0:2, 7:8]
  // expected-error @+1 {{returns [0:2, 8:9] of the output}}
  return %cache : tensor<2x9xf32>
}
