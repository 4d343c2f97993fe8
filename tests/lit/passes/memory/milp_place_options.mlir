// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target{vtcm=8KiB},milp-place{dump-mps="%t.mps"})' | filecheck %s --check-prefix=MOVES
// RUN: filecheck %s --check-prefix=GAPS < %t.mps
// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target{vtcm=8KiB},milp-place{exact=true dump-mps="%t.mps"})' | filecheck %s --check-prefix=EXACT
// RUN: filecheck %s --check-prefix=ADDRESSES < %t.mps
// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target{vtcm=8KiB},milp-place{addresses=false})' | filecheck %s --check-prefix=BARE
// RUN: not npu-opt %s --pass-pipeline='builtin.module(set-target,milp-place{effort=3})' 2>&1 | filecheck %s --check-prefix=EFFORT
// RUN: not npu-opt %s --pass-pipeline='builtin.module(set-target,milp-place{dump-mps="%t.absent/x.mps"})' 2>&1 | filecheck %s --check-prefix=FILE

// Never more than four croutons are live, yet no fixed addresses fit them in four. The default plan moves a buffer on
// the chip. The exact model has no moves, so it goes through DRAM.

// MOVES:     npu.placement = {bound = 0 : i64, {{.*}} moves = {{[1-9]}} : i64, objective = 0 : i64,
// MOVES:     vtcm.move
// GAPS:      ENDATA
// EXACT:     npu.placement = {bound = 4096 : i64, {{.*}} moves = 0 : i64, objective = 4096 : i64,
// EXACT:     vtcm.spill
// EXACT:     vtcm.fill
// ADDRESSES: SI BOUND
// BARE:      %a = vtcm.alloc : !vtcm.buffer<1024xf32>
// EFFORT:    error: milp-place: effort must be 0, 1 or 2, not 3
// FILE:      x.mps: error: cannot write the MPS file: No such file or directory
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %y = tile.output : tensor<1024xf32>
  %a = vtcm.alloc : !vtcm.buffer<1024xf32>
  %b = vtcm.alloc : !vtcm.buffer<1024xf32>
  %c = vtcm.alloc : !vtcm.buffer<512xf32>
  %d = vtcm.alloc : !vtcm.buffer<512xf32>
  %e = vtcm.alloc : !vtcm.buffer<512xf32>
  %f = vtcm.alloc : !vtcm.buffer<512xf32>
  %g = vtcm.alloc : !vtcm.buffer<1024xf32>
  %h = vtcm.alloc : !vtcm.buffer<1024xf32>
  vtcm.load %x -> %a
  vtcm.copy %a -> %b
  vtcm.copy %b[0:512] -> %c
  vtcm.copy %b[512:1024] -> %d
  vtcm.copy %c -> %e
  vtcm.copy %d -> %f
  vtcm.copy %c[0:256] -> %e[256:512]
  vtcm.copy %f[0:128] -> %e[0:128]
  vtcm.copy %d -> %g[0:512]
  vtcm.copy %e -> %g[512:1024]
  vtcm.copy %g -> %h
  vtcm.store %h -> %y
  func.return %y : tensor<1024xf32>
}
