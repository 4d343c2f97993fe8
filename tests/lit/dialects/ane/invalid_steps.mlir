// RUN: npu-opt %s --split-input-file --verify-diagnostics

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{must be rows of fp16}}
  %y = ane.buffer : memref<8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{offset must be a multiple of 64}}
  %y = ane.buffer <bar = 3, offset = 32> : memref<4x8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{pitch must hold a row}}
  %y = ane.buffer <l2 = 0, pitch = 16> : memref<4x9xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{its result reaches byte 272 of a buffer of 256}}
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[64] [4, 1, 8] [64, 256] <engine = bypass>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{engine must be one of}}
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = vector>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{a convolution takes either weights or a kernel}}
  ane.step source %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = convolution>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{the cores take no second source}}
  ane.step source %x[0] [4, 1, 8] [64, 256] second %x[0] [4, 1, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{a step needs a source and a result}}
  ane.step source %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}

// -----

ane.program() inputs [] outputs [] {
  %x = ane.buffer : memref<4x8xf16>
  // expected-error @+1 {{a view is [offset] [channels, rows, columns] [plane, row]}}
  ane.step source %x[0] [4, 8] [64, 256] result %x[0] [4, 1, 8] [64, 256] <engine = bypass>
}
