// RUN: npu-opt %s --split-input-file --verify-diagnostics --set-target='name=m1 vtcm=65536' --ane-place | filecheck %s

// A small value stays in L2, with rows of whole 16-byte lines. The windows of a step lie above it.
// CHECK: ane.buffer <l2 = 0, pitch = 16> : memref<4x8xf16>
// CHECK: <engine = bypass, windows = 64>
// CHECK: <engine = planar, windows = 64>
ane.program() inputs [] outputs [] {
  %x = ane.buffer <bar = 4> : memref<4x8xf16>
  %t = ane.buffer : memref<4x8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %t[0] [4, 1, 8] [64, 256] <engine = bypass>
  ane.step source %t[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = planar>
}

// -----

// The cores load a kernel only from DRAM, however small it is.
// CHECK: ane.program() inputs [] outputs [] scratch 256
// CHECK: ane.buffer <bar = 3> : memref<4x8xf16>
ane.program() inputs [] outputs [] {
  %x = ane.buffer <bar = 4> : memref<4x8xf16>
  %t = ane.buffer : memref<4x8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %t[0] [4, 1, 8] [64, 256] <engine = planar>
  ane.step source %x[0] [4, 1, 8] [64, 256] kernel %t[0] [4, 1, 4] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = convolution>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer <bar = 4> : memref<2048x32xf16>
  // expected-error @+1 {{this step does not pass through 65536 bytes of L2}}
  ane.step source %x[0] [2048, 1, 32] [64, 64] result %x[0] [2048, 1, 32] [64, 64] <engine = planar>
}
