// RUN: npu-opt %s --split-input-file --verify-diagnostics --convert-upstream-to-nn --canonicalize | filecheck %s

// CHECK-LABEL: @dense
// CHECK-NEXT:  %[[SUMS:.*]] = nn.matmul %x, %w : tensor<4x3xf32>
// CHECK-NEXT:  nn.tanh %[[SUMS]] : tensor<4x3xf32>
// CHECK-NEXT:  func.return
func.func @dense(%x: tensor<4x8xf32>, %w: tensor<8x3xf32>) -> tensor<4x3xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<4x3xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<4x3xf32>) -> tensor<4x3xf32>
  %sums = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x3xf32>) outs(%start : tensor<4x3xf32>) -> tensor<4x3xf32>
  %y = math.tanh %sums : tensor<4x3xf32>
  func.return %y : tensor<4x3xf32>
}

// -----

// An infinity is written as its bits, and an op that xDSL lacks can enter in generic form.
// CHECK-LABEL: @masked
// CHECK-NEXT:  nn.constant [0.0, -inf] : tensor<2xf16>
// CHECK-NEXT:  nn.add
// CHECK-NEXT:  nn.softmax %{{.*}} <axes = [0]> : tensor<2xf16>
func.func @masked(%x: tensor<2xf16>) -> tensor<2xf16> {
  %mask = arith.constant dense<[0.0, 0xFC00]> : tensor<2xf16>
  %scores = arith.addf %x, %mask : tensor<2xf16>
  %y = "linalg.softmax"(%scores, %x) <{dimension = 0 : i64}> : (tensor<2xf16>, tensor<2xf16>) -> tensor<2xf16>
  func.return %y : tensor<2xf16>
}

// -----

// CHECK-LABEL: @resource
// CHECK-NEXT:  nn.constant [1.0, 2.0] : tensor<2xf32>
func.func @resource() -> tensor<2xf32> {
  %w = arith.constant dense_resource<weights> : tensor<2xf32>
  func.return %w : tensor<2xf32>
}
{-# dialect_resources: { builtin: { weights: "0x040000000000803F00000040" } } #-}

// -----

// expected-error @below {{arguments and results must be static tensors}}
func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.exp %x : tensor<?xf32>
  func.return %y : tensor<?xf32>
}

// -----

func.func @unknown(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{'math.atan' op is not supported}}
  %y = math.atan %x : tensor<2xf32>
  func.return %y : tensor<2xf32>
}

// -----

func.func @window(%x: tensor<5xf32>, %k: tensor<3xf32>) -> tensor<3xf32> {
  // expected-error @below {{only loops and 0 are supported}}
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i + j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]} ins(%x, %k : tensor<5xf32>, tensor<3xf32>) outs(%k : tensor<3xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %term = arith.subf %a, %b : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<3xf32>
  func.return %y : tensor<3xf32>
}

// -----

func.func @recurrence(%x: tensor<5xf32>, %start: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{must reduce by adding, multiplying, or taking a maximum or minimum of one term}}
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]} ins(%x : tensor<5xf32>) outs(%start : tensor<f32>) {
  ^bb0(%a: f32, %sum: f32):
    %term = arith.mulf %sum, %a : f32
    %next = arith.addf %sum, %term : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  func.return %y : tensor<f32>
}

// -----

func.func @wrong_result(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  // expected-error @below {{'linalg.transpose' op gives 3x2xf32, not 2x3xf32}}
  %y = "linalg.transpose"(%x, %x) <{permutation = array<i64: 1, 0>}> : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  func.return %y : tensor<2x3xf32>
}

// -----

func.func @endless(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{@endless calls itself}}
  %y = func.call @endless(%x) : (tensor<2xf32>) -> tensor<2xf32>
  func.return %y : tensor<2xf32>
}

// -----

func.func @huge() -> tensor<60000x60000xf32> {
  // expected-error @below {{a dense constant may repeat one value 33554432 times at most}}
  %y = arith.constant dense<1.0> : tensor<60000x60000xf32>
  func.return %y : tensor<60000x60000xf32>
}

// -----

func.func @unknown_bound(%x: tensor<2xf32>, %count: tensor<i32>) -> tensor<2xf32> {
  %one = arith.constant 1 : i32
  %end = tensor.extract %count[] : tensor<i32>
  // expected-error @below {{needs constant bounds and a positive step}}
  %y = scf.for %i = %one to %end step %one iter_args(%state = %x) -> (tensor<2xf32>) : i32 {
    scf.yield %state : tensor<2xf32>
  }
  func.return %y : tensor<2xf32>
}
