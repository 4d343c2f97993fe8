// RUN: npu-opt %s --split-input-file --verify-diagnostics --set-target=name=m1 --ane-lower | filecheck %s

// Ports have BARs, and the value between the steps has no home yet. The convolution takes its bias and ReLU along.
// CHECK: ane.program
// CHECK-NEXT: %[[X:.*]] = ane.buffer <bar = 4> : memref<32x8xf16>
// CHECK-NEXT: %[[T:.*]] = ane.buffer : memref<128x8xf16>
// CHECK-NEXT: ane.step source %[[X]][0] [4, 8, 8] [512, 64] result %[[T]][0] [16, 8, 8] [512, 64] <engine = convolution, relu = true> weights({{.*}}) bias(
// CHECK-NEXT: %[[Y:.*]] = ane.buffer <bar = 5> : memref<16x1xf16>
// CHECK-NEXT: ane.step source %[[T]][0] [16, 8, 8] [512, 64] result %[[Y]][0] [16, 1, 1] [64, 64] <engine = reduction, combine = max>
// CHECK-NEXT: }
func.func @main(%x: tensor<1x4x8x8xf32>) -> tensor<1x16x1x1xf32> {
  %w = nn.constant 0.5 : tensor<16x4x1x1xf32>
  %b = nn.constant 1.0 : tensor<16x1x1xf32>
  %0 = nn.conv %x, %w, %b : tensor<1x16x8x8xf32>
  %1 = nn.relu %0 : tensor<1x16x8x8xf32>
  %2 = nn.reduce %1 <combine = max, axes = [2, 3]> : tensor<1x16x1x1xf32>
  return %2 : tensor<1x16x1x1xf32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{no task is known for 'floor'}}
  %0 = nn.floor %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %c = nn.constant [1.0, 1.0e6] : tensor<2xf32>
  // expected-error @+1 {{its constant 1e+06 is beyond 65504}}
  %0 = nn.add %x, %c : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error @+1 {{the Neural Engine has nothing to do}}
func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = nn.neg %x : tensor<4xi32>
  func.return %y : tensor<4xi32>
}

// -----

func.func @main(%x: tensor<8x6xf32>, %z: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{needs an exponent to be constant}}
  %y = nn.pow %x, %z : tensor<8x6xf32>
  func.return %y : tensor<8x6xf32>
}
