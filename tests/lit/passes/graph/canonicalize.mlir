// RUN: npu-opt %s --split-input-file --verify-diagnostics --canonicalize | filecheck %s

// Small results are computed; large ones become recipes, and the weights are not read.
// CHECK-LABEL: @fold
// CHECK-NEXT:    nn.constant [2.0, 6.0] : tensor<2xf32>
// CHECK-NEXT:    nn.constant transpose<permutation = [1, 0]>(weight "ab" : tensor<64x32xf32>) : tensor<32x64xf32>
// CHECK-NEXT:    func.return
func.func @fold() -> (tensor<2xf32>, tensor<32x64xf32>) {
  %a = nn.constant [1.0, 3.0] : tensor<2xf32>
  %sum = nn.add %a, %a : tensor<2xf32>
  %w = nn.constant weight "ab" : tensor<64x32xf32>
  %t = nn.transpose %w <permutation = [1, 0]> : tensor<32x64xf32>
  func.return %sum, %t : tensor<2xf32>, tensor<32x64xf32>
}

// CHECK-LABEL: @growth_is_not_folded
// CHECK:         = nn.dequantize
// CHECK-NEXT:    = nn.broadcast
// CHECK-NEXT:    = nn.repeat
func.func @growth_is_not_folded() -> (tensor<64x32xf32>, tensor<8x64x32xi8>, tensor<128x64xi8>) {
  %w = nn.constant weight "ab" : tensor<64x32xi8>
  %scale = nn.constant 0.5 : tensor<f32>
  %zero = nn.constant 0 : tensor<i8>
  %a = nn.dequantize %w, %scale, %zero : tensor<64x32xf32>
  %b = nn.broadcast %w <shape = [8, 64, 32]> : tensor<8x64x32xi8>
  %c = nn.repeat %w <factors = [2, 2]> : tensor<128x64xi8>
  func.return %a, %b, %c : tensor<64x32xf32>, tensor<8x64x32xi8>, tensor<128x64xi8>
}

// CHECK-LABEL: @neutral
// CHECK-NEXT:    func.return %x
func.func @neutral(%x: tensor<4xf32>) -> tensor<4xf32> {
  %one = nn.constant 1.0 : tensor<4xf32>
  %zero = nn.constant 0.0 : tensor<f32>
  %yes = nn.constant true : tensor<4xi1>
  %dead = nn.exp %x : tensor<4xf32>
  %a = nn.mul %one, %x : tensor<4xf32>
  %b = nn.add %a, %zero : tensor<4xf32>
  %c = nn.neg %b : tensor<4xf32>
  %d = nn.neg %c : tensor<4xf32>
  %e = nn.select %yes, %d, %dead : tensor<4xf32>
  func.return %e : tensor<4xf32>
}

// 1 / (-0.0 + 0.0) is +inf, and 1 / -0.0 is -inf.
// CHECK-LABEL: @sign_of_zero
// CHECK:         %a = nn.add %x, %zero
// CHECK-NEXT:    nn.div %y, %a
// CHECK-NEXT:    nn.div %y, %x
func.func @sign_of_zero(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %zero = nn.constant 0.0 : tensor<f32>
  %a = nn.add %x, %zero : tensor<4xf32>
  %p = nn.div %y, %a : tensor<4xf32>
  %b = nn.sub %x, %zero : tensor<4xf32>
  %q = nn.div %y, %b : tensor<4xf32>
  func.return %p, %q : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @elementwise
// CHECK-NEXT:    %a = nn.add %x, %row : tensor<3x4xf32>
// CHECK-NEXT:    %b = nn.mul %a, %a
// CHECK-NEXT:    [[TWO:%.*]] = nn.constant 2.0 : tensor<f32>
// CHECK-NEXT:    %c = nn.compare %b, [[TWO]] <predicate = gt>
func.func @elementwise(%x: tensor<3x4xf32>, %row: tensor<4xf32>) -> tensor<3x4xi1> {
  %rows = nn.broadcast %row <shape = [3, 4]> : tensor<3x4xf32>
  %two = nn.constant 2.0 : tensor<3x4xf32>
  %a = nn.add %x, %rows : tensor<3x4xf32>
  %b = nn.pow %a, %two : tensor<3x4xf32>
  %c = nn.compare %two, %b <predicate = lt> : tensor<3x4xi1>
  func.return %c : tensor<3x4xi1>
}

// Widening and back does nothing; narrowing and back rounds.
// CHECK-LABEL: @casts
// CHECK-NEXT:    %narrow = nn.cast %x <to = bf16>
// CHECK-NEXT:    %b = nn.cast %narrow <to = f16>
// CHECK-NEXT:    func.return %x, %b
func.func @casts(%x: tensor<4xf16>) -> (tensor<4xf16>, tensor<4xf16>) {
  %wide = nn.cast %x <to = f32> : tensor<4xf32>
  %a = nn.cast %wide <to = f16> : tensor<4xf16>
  %narrow = nn.cast %x <to = bf16> : tensor<4xbf16>
  %b = nn.cast %narrow <to = f16> : tensor<4xf16>
  func.return %a, %b : tensor<4xf16>, tensor<4xf16>
}

// CHECK-LABEL: @transposed_keys
// CHECK-NEXT:    nn.reshape %k <shape = [1, 7, 3, 4]>
// CHECK-NEXT:    nn.transpose %{{.*}} <permutation = [0, 2, 3, 1]>
// CHECK-NEXT:    func.return
func.func @transposed_keys(%k: tensor<1x7x12xf32>) -> tensor<1x3x4x7xf32> {
  %a = nn.reshape %k <shape = [1, 7, 3, 4]> : tensor<1x7x3x4xf32>
  %b = nn.transpose %a <permutation = [0, 2, 1, 3]> : tensor<1x3x7x4xf32>
  %c = nn.reshape %b <shape = [3, 7, 4]> : tensor<3x7x4xf32>
  %d = nn.transpose %c <permutation = [0, 2, 1]> : tensor<3x4x7xf32>
  %e = nn.reshape %d <shape = [1, 3, 4, 7]> : tensor<1x3x4x7xf32>
  func.return %e : tensor<1x3x4x7xf32>
}

// CHECK-LABEL: @views
// CHECK-NEXT:    %a = nn.reshape %x <shape = [3, 1, 4]>
// CHECK-NEXT:    %c = nn.repeat %x <factors = [1, 2, 1]>
// CHECK-NEXT:    nn.slice %x <starts = [0, 2, 0], sizes = [1, 1, 4]>
func.func @views(%x: tensor<1x3x4xf32>) -> (tensor<3x1x4xf32>, tensor<1x6x4xf32>, tensor<1x4xf32>) {
  %a = nn.transpose %x <permutation = [1, 0, 2]> : tensor<3x1x4xf32>
  %b = nn.broadcast %a <shape = [3, 2, 4]> : tensor<3x2x4xf32>
  %c = nn.reshape %b <shape = [1, 6, 4]> : tensor<1x6x4xf32>
  %last = nn.constant -1 : tensor<i64>
  %d = nn.gather %x, %last <axis = 1> : tensor<1x4xf32>
  func.return %a, %c, %d : tensor<3x1x4xf32>, tensor<1x6x4xf32>, tensor<1x4xf32>
}

// CHECK-LABEL: @parts
// CHECK-NEXT:    %c = nn.concat %x, %y, %x <axis = 0>
// CHECK-NEXT:    %e = nn.slice %y <starts = [3], sizes = [2], steps = [2]>
// CHECK-NEXT:    func.return
func.func @parts(%x: tensor<4xf32>, %y: tensor<8xf32>) -> (tensor<16xf32>, tensor<2xf32>) {
  %a = nn.concat %x <axis = 0> : tensor<4xf32>
  %b = nn.concat %a, %y <axis = 0> : tensor<12xf32>
  %c = nn.concat %b, %x <axis = 0> : tensor<16xf32>
  %d = nn.slice %c <starts = [5], sizes = [3], steps = [2]> : tensor<3xf32>
  %e = nn.slice %d <starts = [1], sizes = [2]> : tensor<2xf32>
  func.return %c, %e : tensor<16xf32>, tensor<2xf32>
}

// CHECK-LABEL: @flattened_rows
// CHECK-NEXT:    [[Y:%.*]] = nn.matmul %x, %w : tensor<2x3x5xf32>
// CHECK-NEXT:    nn.add [[Y]], %bias : tensor<2x3x5xf32>
// CHECK-NEXT:    func.return
func.func @flattened_rows(%x: tensor<2x3x4xf32>, %w: tensor<4x5xf32>, %bias: tensor<5xf32>) -> tensor<2x3x5xf32> {
  %a = nn.reshape %x <shape = [6, 4]> : tensor<6x4xf32>
  %b = nn.matmul %a, %w : tensor<6x5xf32>
  %c = nn.add %b, %bias : tensor<6x5xf32>
  %d = nn.reshape %c <shape = [2, 3, 5]> : tensor<2x3x5xf32>
  func.return %d : tensor<2x3x5xf32>
}

// CHECK-LABEL: @flattened_batch
// CHECK-NEXT:    nn.matmul %q, %k : tensor<2x3x5x5xf32>
// CHECK-NEXT:    func.return
func.func @flattened_batch(%q: tensor<2x3x5x4xf32>, %k: tensor<2x3x4x5xf32>) -> tensor<2x3x5x5xf32> {
  %a = nn.reshape %q <shape = [6, 5, 4]> : tensor<6x5x4xf32>
  %b = nn.reshape %k <shape = [6, 4, 5]> : tensor<6x4x5xf32>
  %c = nn.matmul %a, %b : tensor<6x5x5xf32>
  %d = nn.reshape %c <shape = [2, 3, 5, 5]> : tensor<2x3x5x5xf32>
  func.return %d : tensor<2x3x5x5xf32>
}

// An integer convolution pads with its zero point.
// CHECK-LABEL: @pad
// CHECK-NEXT:    %p = nn.pad
// CHECK-NEXT:    nn.conv %x, %w <pads = [1, 1, 1, 1], zero_points = [0, 3]>
// CHECK-NEXT:    nn.conv %p, %w <zero_points = [3, 0]>
func.func @pad(%x: tensor<1x1x4x4xi8>, %w: tensor<1x1x3x3xi8>) -> (tensor<1x1x4x4xi32>, tensor<1x1x4x4xi32>) {
  %p = nn.pad %x <pads = [0, 0, 1, 1, 0, 0, 1, 1]> : tensor<1x1x6x6xi8>
  %a = nn.conv %p, %w <zero_points = [0, 3]> : tensor<1x1x4x4xi32>
  %b = nn.conv %p, %w <zero_points = [3, 0]> : tensor<1x1x4x4xi32>
  func.return %a, %b : tensor<1x1x4x4xi32>, tensor<1x1x4x4xi32>
}

// The guard goes under a causal mask. It stays if a row is hidden, or if the mask is not known.
// CHECK-LABEL: @nan_guards
// CHECK:         func.return %p0, %g1, %g2
func.func @nan_guards(%q: tensor<2x2xf32>, %unknown: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>) {
  %zero = nn.constant 0.0 : tensor<f32>
  %causal = nn.constant [0.0, -inf, 0.0, 0.0] : tensor<2x2xf32>
  %hidden = nn.constant [-inf, -inf, 0.0, 0.0] : tensor<2x2xf32>
  %scores = nn.matmul %q, %q : tensor<2x2xf32>
  %s0 = nn.add %scores, %causal : tensor<2x2xf32>
  %p0 = nn.softmax %s0 <axes = [1]> : tensor<2x2xf32>
  %n0 = nn.compare %p0, %p0 <predicate = ne> : tensor<2x2xi1>
  %g0 = nn.select %n0, %zero, %p0 : tensor<2x2xf32>
  %s1 = nn.add %scores, %hidden : tensor<2x2xf32>
  %p1 = nn.softmax %s1 <axes = [1]> : tensor<2x2xf32>
  %n1 = nn.compare %p1, %p1 <predicate = ne> : tensor<2x2xi1>
  %g1 = nn.select %n1, %zero, %p1 : tensor<2x2xf32>
  %s2 = nn.add %scores, %unknown : tensor<2x2xf32>
  %p2 = nn.softmax %s2 <axes = [1]> : tensor<2x2xf32>
  %n2 = nn.compare %p2, %p2 <predicate = ne> : tensor<2x2xi1>
  %g2 = nn.select %n2, %zero, %p2 : tensor<2x2xf32>
  func.return %g0, %g1, %g2 : tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>
}

// -----

func.func @index_out_of_range() -> tensor<f32> {
  %table = nn.constant [1.0, 2.0] : tensor<2xf32>
  %index = nn.constant 2 : tensor<i64>
  // expected-error @below {{index 2 is outside a table of 2 rows}}
  %row = nn.gather %table, %index : tensor<f32>
  func.return %row : tensor<f32>
}

// -----

// CHECK-LABEL: @neutral_pad_and_start
// CHECK-NEXT:    nn.pool %x <{{.*}}pads = [1, 1, 0, 0]>
// CHECK-NEXT:    func.return
func.func @neutral_pad_and_start(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %start = nn.constant -inf : tensor<4x4xf32>
  %0 = nn.pad %x <pads = [1, 1, 0, 0], fill = -inf> : tensor<5x5xf32>
  %1 = nn.pool %0, %start <combine = max, window = [2, 2], strides = [1, 1], dilations = [1, 1], pads = [0, 0, 0, 0]> : tensor<4x4xf32>
  func.return %1 : tensor<4x4xf32>
}

// -----

// Zeros can win a maximum.
// CHECK-LABEL: @zero_pad_and_start
// CHECK:         nn.pad
// CHECK:         nn.pool %{{.*}}, %
func.func @zero_pad_and_start(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %start = nn.constant 0.0 : tensor<4x4xf32>
  %0 = nn.pad %x <pads = [1, 1, 0, 0]> : tensor<5x5xf32>
  %1 = nn.pool %0, %start <combine = max, window = [2, 2], strides = [1, 1], dilations = [1, 1], pads = [0, 0, 0, 0]> : tensor<4x4xf32>
  func.return %1 : tensor<4x4xf32>
}

// -----

// CHECK-LABEL: @transposed_weights
// CHECK:         %[[WEIGHTS:.*]] = nn.softmax
// CHECK:         nn.matmul %[[WEIGHTS]], %{{.*}} : tensor<3x8xf32>
func.func @transposed_weights(%scores: tensor<3x5xf32>, %values: tensor<8x5xf32>) -> tensor<8x3xf32> {
  %0 = nn.softmax %scores <axes = [1]> : tensor<3x5xf32>
  %1 = nn.transpose %0 <permutation = [1, 0]> : tensor<5x3xf32>
  %2 = nn.matmul %values, %1 : tensor<8x3xf32>
  func.return %2 : tensor<8x3xf32>
}

// -----

// CHECK-LABEL: @scaled_between_reshapes
// CHECK:         nn.reshape %x <shape = [6, 4]>
// CHECK-NOT:     nn.reshape
func.func @scaled_between_reshapes(%x: tensor<2x12xf32>) -> tensor<6x4xf32> {
  %half = nn.constant 0.5 : tensor<f32>
  %0 = nn.reshape %x <shape = [3, 8]> : tensor<3x8xf32>
  %1 = nn.mul %0, %half : tensor<3x8xf32>
  %2 = nn.reshape %1 <shape = [6, 4]> : tensor<6x4xf32>
  func.return %2 : tensor<6x4xf32>
}
