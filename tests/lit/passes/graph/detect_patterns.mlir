// RUN: npu-opt %s --split-input-file --detect-patterns --canonicalize | filecheck %s
// RUN: npu-opt %s --split-input-file --detect-patterns=rewrite=false | filecheck %s --check-prefix=COUNTED

// COUNTED:     npu.patterns = {attention = 1 : i64, kv_cache = 1 : i64, moe = 0 : i64, rope = 0 : i64}
// COUNTED-NOT: nn.extends
// COUNTED:     nn.repeat

// The heads of a group become rows.
// CHECK:       npu.patterns = {attention = 1 : i64, kv_cache = 1 : i64, moe = 0 : i64, rope = 0 : i64}
// CHECK-LABEL: @decode
// CHECK-SAME:    tensor<2x8x4xf32> {nn.extends = 1 : i64})
// CHECK-NOT:     nn.repeat
// CHECK:         %[[WEIGHTS:.*]] = nn.softmax {{.*}} : tensor<2x3x8xf32>
// CHECK-NEXT:    nn.matmul %[[WEIGHTS]], %cache : tensor<2x3x4xf32>
func.func @decode(%q: tensor<6x1x4xf32>, %past: tensor<2x7x4xf32>, %new: tensor<2x1x4xf32>) -> (tensor<6x1x4xf32>, tensor<2x8x4xf32>) {
  %cache = nn.concat %past, %new <axis = 1> : tensor<2x8x4xf32>
  %each = nn.repeat %cache <factors = [3, 1, 1]> : tensor<6x8x4xf32>
  %keys = nn.transpose %each <permutation = [0, 2, 1]> : tensor<6x4x8xf32>
  %scores = nn.matmul %q, %keys : tensor<6x1x8xf32>
  %weights = nn.softmax %scores <axes = [2]> : tensor<6x1x8xf32>
  %y = nn.matmul %weights, %each : tensor<6x1x4xf32>
  func.return %y, %cache : tensor<6x1x4xf32>, tensor<2x8x4xf32>
}

// -----

// CHECK:       npu.patterns = {attention = 0 : i64, kv_cache = 0 : i64, moe = 0 : i64, rope = 1 : i64}
// CHECK-LABEL: @rope
// CHECK-NEXT:    nn.rope %x, %cos, %sin : tensor<3x4xf32>
// CHECK-NEXT:    func.return
func.func @rope(%x: tensor<3x4xf32>, %cos: tensor<4xf32>, %sin: tensor<4xf32>) -> tensor<3x4xf32> {
  %a = nn.slice %x <starts = [0, 0], sizes = [3, 2]> : tensor<3x2xf32>
  %b = nn.slice %x <starts = [0, 2], sizes = [3, 2]> : tensor<3x2xf32>
  %minus = nn.neg %b : tensor<3x2xf32>
  %turned = nn.concat %minus, %a <axis = 1> : tensor<3x4xf32>
  %along = nn.mul %x, %cos : tensor<3x4xf32>
  %across = nn.mul %sin, %turned : tensor<3x4xf32>
  %y = nn.add %along, %across : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}

// -----

// The same turn, but along the rows.
// CHECK-LABEL: @near_miss
// CHECK-NOT:     nn.rope
func.func @near_miss(%x: tensor<4x4xf32>, %cos: tensor<4xf32>, %sin: tensor<4xf32>) -> tensor<4x4xf32> {
  %a = nn.slice %x <starts = [0, 0], sizes = [2, 4]> : tensor<2x4xf32>
  %b = nn.slice %x <starts = [2, 0], sizes = [2, 4]> : tensor<2x4xf32>
  %minus = nn.neg %b : tensor<2x4xf32>
  %turned = nn.concat %minus, %a <axis = 0> : tensor<4x4xf32>
  %along = nn.mul %x, %cos : tensor<4x4xf32>
  %across = nn.mul %sin, %turned : tensor<4x4xf32>
  %y = nn.add %along, %across : tensor<4x4xf32>
  func.return %y : tensor<4x4xf32>
}
