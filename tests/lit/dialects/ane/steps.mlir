// RUN: %roundtrip
// RUN: %generic-roundtrip

// CHECK: %[[X:.*]] = ane.buffer <bar = 4> : memref<4x8xf16>
// CHECK-NEXT: %[[T:.*]] = ane.buffer : memref<4x8xf16>
// CHECK-NEXT: %[[Y:.*]] = ane.buffer <l2 = 64, pitch = 16> : memref<4x8xf16>
// CHECK-NEXT: ane.step source %[[X]][0] [4, 1, 8] [64, 256] result %[[T]][0] [4, 1, 8] [64, 256] <engine = convolution, relu = true> weights(0.5 : tensor<4x4x1x1xf16>)
// CHECK-NEXT: ane.step source %[[X]][0] [4, 1, 8] [64, 256] second %[[T]][64] [1, 1, 8] [64, 64] result %[[Y]][0] [4, 1, 8] [64, 256] <engine = planar, combine = mul, windows = 128>
// CHECK-NEXT: ane.step source %[[X]][0] [4, 1, 8] [64, 256] kernel %[[T]][0] [4, 1, 4] [64, 256] result %[[Y]][0] [4, 1, 8] [64, 256] <engine = convolution>
ane.program() inputs [] outputs [] {
  %x = ane.buffer <bar = 4, offset = 0> : memref<4x8xf16>
  %t = ane.buffer : memref<4x8xf16>
  %y = ane.buffer <pitch = 16, l2 = 64> : memref<4x8xf16>
  ane.step source %x[0] [4, 1, 8] [64, 256] result %t[0] [4, 1, 8] [64, 256] <engine = convolution, stride = 1, relu = true> weights(0.5 : tensor<4x4x1x1xf16>)
  ane.step source %x[0] [4, 1, 8] [64, 256] second %t[64] [1, 1, 8] [64, 64] result %y[0] [4, 1, 8] [64, 256] <engine = planar, combine = mul, windows = 128>
  ane.step source %x[0] [4, 1, 8] [64, 256] kernel %t[0] [4, 1, 4] [64, 256] result %y[0] [4, 1, 8] [64, 256] <engine = convolution>
}
