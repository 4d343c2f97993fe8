// RUN: npu-opt %s --split-input-file --verify-diagnostics --set-target=name=m1 --ane-encode | filecheck %s

// Homes become BARs and L2 addresses. The chain cannot be interrupted while a value waits in L2.
// CHECK: ane.task <short, TSR = 0, TSE = 0, DstLoc = 0, RBase0 = 4, RBE0 = 1, {{.*}} SourceBase = 0x100, {{.*}} ResultBase = 0x40, ResultChannelStride = 0x10,
// CHECK-NEXT: ane.task <short, SPL = 0, SrcLoc = 0, WBase = 5, WBE = 1, {{.*}} SourceBase = 0x40, {{.*}} Scale = 0x4000,
// CHECK-NEXT: }
ane.program() inputs [] outputs [] {
  %x = ane.buffer <bar = 4> : memref<4x8xf16>
  %t = ane.buffer <l2 = 64, pitch = 16> : memref<4x8xf16>
  %y = ane.buffer <bar = 5> : memref<4x8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %t[0] [4, 1, 8] [64, 256] <engine = bypass, windows = 256>
  ane.step source %t[0] [4, 1, 8] [64, 256] result %y[0] [4, 1, 8] [64, 256] <engine = planar, scale = 2.0, windows = 256>
}

// -----

// expected-error @+1 {{not all placed yet; run ane-place first}}
ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}
