// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @three_arguments() {
  // expected-error @below {{needs one or two arguments of type index}}
  loop.for %i, %j, %k over 4 {
  }
  func.return
}

// -----

// The loop is verified before the load asks it for its turns.
func.func @no_extent(%x: tensor<64x32xf16>) {
  // expected-error @below {{property 'extent' expected}}
  "loop.for"() <{step = 1 : i64}> ({
  ^bb0(%i: index):
    %t = tile.load %x[0:16 + 16 * %i, 0:32] : !tile.tile<16x32xf16>
  }) : () -> ()
  func.return
}
