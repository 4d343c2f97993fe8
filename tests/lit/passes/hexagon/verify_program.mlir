// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=2MiB},verify-program)'

// Addresses and contents, on placed vtcm steps.

func.func @main(%x: tensor<8x64xf16>) {
  // expected-error @+1 {{gives <8x64xf16> no address; run milp-place or pack-vtcm first}}
  %a = vtcm.alloc : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  // expected-error @+1 {{places %a <8x64xf16> at bytes 128 to 2176, which does not start on a multiple of 2048}}
  %a = vtcm.alloc at 128 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  // expected-error @+1 {{at bytes 2097152 to 2099200, past the budget of 2097152 bytes}}
  %a = vtcm.alloc at 2097152 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  // expected-error @+1 {{of core 1, but sm8650 has 1 core(s)}}
  %a = vtcm.alloc at 0 core 1 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>, %a: !vtcm.buffer<8x64xf16>) {
  // expected-error @+1 {{names a buffer that does not come from a vtcm.alloc}}
  vtcm.load %x -> %a
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{is not a vtcm step}}
  %y = nn.relu %x : tensor<8x64xf16>
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  // expected-error @+1 {{stays on core 0}}
  vtcm.send %a -> %b
  return
}

// -----

// A buffer is still live at its last step.

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  // expected-error @+1 {{uses %b <8x64xf16> at bytes 0 to 2048, which overlaps %a <8x64xf16> at bytes 0 to 2048 from byte 0}}
  vtcm.copy %a -> %b
  return
}

// -----

// A box holds only its own runs.

func.func @main(%x: tensor<32x64xf16>) {
  %a = vtcm.alloc corner [0, 0, 0] extent [2, 1, 1] space [4, 2, 2] : !vtcm.buffer<32x64xf16>
  %between = vtcm.alloc at 2048 : !vtcm.buffer<32x64xf16>
  %across = vtcm.alloc at 6144 : !vtcm.buffer<32x64xf16>
  vtcm.load %x -> %a
  vtcm.copy %a -> %between
  // expected-error @+1 {{overlaps %a <32x64xf16> at bytes 0 to 10240 from byte 8192}}
  vtcm.copy %a -> %across
  return
}

// -----

// A move may overlap its source, unless that is read again.

func.func @main(%x: tensor<32x64xf16>) {
  %a = vtcm.alloc at 2048 : !vtcm.buffer<32x64xf16>
  %b = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16>
  %c = vtcm.alloc at 2048 : !vtcm.buffer<32x64xf16>
  %d = vtcm.alloc at 8192 : !vtcm.buffer<32x64xf16>
  vtcm.load %x -> %a
  vtcm.move %a -> %b
  // expected-error @+1 {{uses %c <32x64xf16> at bytes 2048 to 6144, which overlaps %b}}
  vtcm.move %b -> %c
  vtcm.copy %b -> %d
  return
}

// -----

func.func @main() {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{reads [0:8, 0:64] of %a <8x64xf16> at bytes 0 to 2048, which no earlier step has written}}
  vtcm.copy %a -> %b
  return
}

// -----

func.func @main() {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{which no earlier step has written}}
  %slot = vtcm.spill %a : !vtcm.spilled<8x64xf16>
  return
}

// -----

// A partly written buffer may spill, and comes back partly written.

func.func @main(%x: tensor<8x64xf16>) {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  vtcm.copy %a[0:6, 0:64] -> %b[0:6, 0:64]
  %slot = vtcm.spill %b : !vtcm.spilled<8x64xf16>
  vtcm.fill %slot -> %a
  // expected-error @+1 {{reads [6:8, 0:64] of %a}}
  vtcm.store %a -> %y
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) -> tensor<8x64xf16> {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  vtcm.store %a[0:8, 0:60] -> %y[0:8, 0:60]
  // expected-error @+1 {{returns [0:8, 60:64] of the output <8x64xf16>, which no earlier step has written}}
  return %y : tensor<8x64xf16>
}

// -----

func.func @main(%x: tensor<8x64xf16>) -> !vtcm.buffer<8x64xf16> {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  // expected-error @+1 {{returns a vtcm.buffer; store results into a tile.output}}
  return %a : !vtcm.buffer<8x64xf16>
}

// -----

// In place, and beside the operand, are both fine.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<32x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16>
  vtcm.load %x -> %a
  vtcm.apply @relu %a[0:8, 0:64] -> %a[0:8, 0:64]
  vtcm.apply @relu %a[0:8, 0:64] -> %a[8:16, 0:64]
  // expected-error @+1 {{writes [7:15, 0:64] of %a <32x64xf16> at bytes 0 to 4096, which overlaps its operand [0:8, 0:64]}}
  vtcm.apply @relu %a[0:8, 0:64] -> %a[7:15, 0:64]
  return
}

// -----

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  // expected-error @+1 {{writes scratch to [0:8, 0:64] of %a}}
  vtcm.apply @relu %a -> %b, %a
  return
}

// -----

// Scratch holds nothing afterwards.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  vtcm.load %x -> %b
  vtcm.apply @relu %a -> %a, %b
  // expected-error @+1 {{reads [0:8, 0:64] of %b}}
  vtcm.copy %b -> %a
  return
}
