// RUN: npu-opt %s --split-input-file --pass-pipeline='set-target{name=sm8650},calibrate,relaxed-precision-cast{mode=native}' | filecheck %s

// Ports keep their types, the bias stays wide, weights become recipes, and a value is cast once.
// CHECK:       not checked; give a sample
// CHECK:         npu.precision_changes = [{from = "f32", nodes = ["image"], reason = "the chip's matrix type", tensor = "input", to = "f16"}
// CHECK-SAME:    nodes = ["conv1"], reason = "the chip's matrix type", tensor = "weight"
// CHECK-SAME:    nodes = ["conv1", "skip"], reason = "the chip's matrix type", tensor = "activation"
// CHECK-LABEL: func.func @layer(%x: tensor<1x2x4x4xf32> {nn.name = "image"}) -> tensor<1x2x4x4xf32>
// CHECK-NEXT:    %bias = nn.constant [0.1, 0.2] : tensor<2x1x1xf32>
// CHECK-NEXT:    [[X:%.*]] = nn.cast %x <to = f16>
// CHECK-NEXT:    [[W:%.*]] = nn.constant [1.0, 2.0, 3.0, 0.0] : tensor<2x2x1x1xf16>
// CHECK-NEXT:    %y = nn.conv [[X]], [[W]], %bias : tensor<1x2x4x4xf16>
// CHECK-NEXT:    %z = nn.add %y, [[X]] : tensor<1x2x4x4xf16>
// CHECK-NEXT:    [[Z:%.*]] = nn.cast %z <to = f32>
// CHECK-NEXT:    func.return [[Z]]
func.func @layer(%x: tensor<1x2x4x4xf32> {nn.name = "image"}) -> tensor<1x2x4x4xf32> {
  %w = nn.constant [1.0, 2.0, 3.0, 1.0e-12] : tensor<2x2x1x1xf32>
  %bias = nn.constant [0.1, 0.2] : tensor<2x1x1xf32>
  %y = nn.conv %x, %w, %bias : tensor<1x2x4x4xf32> loc("conv1")
  %z = nn.add %y, %x : tensor<1x2x4x4xf32> loc("skip")
  func.return %z : tensor<1x2x4x4xf32>
}

// -----

// CHECK-LABEL: func.func @table
// CHECK-NEXT:    nn.constant cast<to = f16>(broadcast<shape = [512, 2]>([1.0, 2.0] : tensor<2xf32>)) : tensor<512x2xf16>
// CHECK-NEXT:    nn.gather {{.*}} : tensor<3x2xf16>
func.func @table(%ids: tensor<3xi64>) -> tensor<3x2xf32> {
  %table = nn.constant broadcast<shape = [512, 2]>([1.0, 2.0] : tensor<2xf32>) : tensor<512x2xf32>
  %rows = nn.gather %table, %ids : tensor<3x2xf32>
  func.return %rows : tensor<3x2xf32>
}

// -----

// A norm that was not raised is wide from its squares to the product with their reciprocal root.
// CHECK-LABEL: func.func @statistics
// CHECK:         %h = nn.relu {{.*}} : tensor<4x8xf16>
// CHECK:         %square = nn.mul {{.*}} : tensor<4x8xf32>
// CHECK:         %mean = nn.reduce {{.*}} : tensor<4x1xf32>
// CHECK:         %safe = nn.add {{.*}} : tensor<4x1xf32>
// CHECK:         %root = nn.sqrt {{.*}} : tensor<4x1xf32>
// CHECK:         %inverse = nn.div {{.*}} : tensor<4x1xf32>
// CHECK:         %y = nn.mul {{.*}} : tensor<4x8xf32>
// CHECK:         %z = nn.tanh {{.*}} : tensor<4x8xf16>
func.func @statistics(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %epsilon = nn.constant 1.0e-12 : tensor<f32>
  %one = nn.constant 1.0 : tensor<f32>
  %h = nn.relu %x : tensor<4x8xf32>
  %square = nn.mul %h, %h : tensor<4x8xf32>
  %mean = nn.reduce %square <combine = sum, axes = [1], scale = 0.125> : tensor<4x1xf32>
  %safe = nn.add %mean, %epsilon : tensor<4x1xf32>
  %root = nn.sqrt %safe : tensor<4x1xf32>
  %inverse = nn.div %one, %root : tensor<4x1xf32>
  %y = nn.mul %h, %inverse : tensor<4x8xf32>
  %z = nn.tanh %y : tensor<4x8xf32>
  func.return %z : tensor<4x8xf32>
}

// -----

// The same constant is a mask where it reaches a softmax, and must not be clamped where it reaches an output.
// CHECK:       reason = "a softmax mask, kept finite at -16384"
// CHECK-LABEL: func.func @mask
// CHECK:         %lowest = nn.constant -3.4e+38 : tensor<f32>
// CHECK:         [[MASK:%.*]] = nn.constant -1.638e+04 : tensor<f16>
// CHECK:         %masked = nn.select %keep, {{.*}}, [[MASK]] : tensor<4x8xf16>
// CHECK:         %weights = nn.softmax %masked {{.*}} : tensor<4x8xf16>
// CHECK:         %logits = nn.select %keep, %x, %lowest : tensor<4x8xf32>
// CHECK:         %flat = nn.reshape %logits {{.*}} : tensor<32xf32>
func.func @mask(%x: tensor<4x8xf32>, %keep: tensor<8xi1>) -> (tensor<4x8xf32>, tensor<32xf32>) {
  %lowest = nn.constant -3.4e38 : tensor<f32>
  %masked = nn.select %keep, %x, %lowest : tensor<4x8xf32>
  %weights = nn.softmax %masked <axes = [1]> : tensor<4x8xf32>
  %logits = nn.select %keep, %x, %lowest : tensor<4x8xf32>
  %flat = nn.reshape %logits <shape = [32]> : tensor<32xf32>
  func.return %weights, %flat : tensor<4x8xf32>, tensor<32xf32>
}

// -----

// Positions stay exact until a sine has made them small.
// CHECK-LABEL: func.func @positions
// CHECK:         %angle = nn.mul {{.*}} : tensor<4xf32>
// CHECK:         %sine = nn.sin %angle : tensor<4xf32>
// CHECK:         %y = nn.mul {{.*}} : tensor<4xf16>
func.func @positions(%x: tensor<4xf32>, %ids: tensor<4xi64>) -> tensor<4xf32> {
  %rate = nn.constant 0.37 : tensor<f32>
  %position = nn.cast %ids <to = f32> : tensor<4xf32>
  %angle = nn.mul %position, %rate : tensor<4xf32>
  %sine = nn.sin %angle : tensor<4xf32>
  %y = nn.mul %x, %sine : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// -----

// CHECK-NOT:   precision_changes
// CHECK-LABEL: func.func @quantized
// CHECK-NOT:     f16
// CHECK:         func.return
func.func @quantized(%q: tensor<4xui8>) -> tensor<4xui8> {
  %scale = nn.constant 0.1 : tensor<f32>
  %zero = nn.constant 3 : tensor<ui8>
  %x = nn.dequantize %q, %scale, %zero : tensor<4xf32>
  %y = nn.softmax %x <axes = [0]> : tensor<4xf32>
  %r = nn.quantize %y, %scale, %zero : tensor<4xui8>
  func.return %r : tensor<4xui8>
}

// -----

// A cache that is only appended to is not rounded on its way through.
// CHECK-LABEL: func.func @cache
// CHECK:         %new = nn.tanh {{.*}} : tensor<1xf16>
// CHECK:         %present = nn.concat %past, {{.*}} : tensor<8xf32>
func.func @cache(%past: tensor<7xf32>, %x: tensor<1xf32>) -> tensor<8xf32> {
  %new = nn.tanh %x : tensor<1xf32>
  %present = nn.concat %past, %new <axis = 0> : tensor<8xf32>
  func.return %present : tensor<8xf32>
}

// -----

// The sample shows an overflow. It and its ranges are then dropped.
// CHECK:       npu.kept_wide = [{nodes = ["conv", "relu"], reason = "overflows f16 on the sample, or nearly"}]
// CHECK:         npu.precision_error = 0.0
// CHECK:         node 'conv' reaches 180000 on the sample
// CHECK-LABEL: func.func @overflow(%x: tensor<1x2x4x4xf32>) -> tensor<1x1x4x4xf32> {
// CHECK:         %y = nn.conv {{.*}} <to = f32> : tensor<1x1x4x4xf32>
// CHECK-NEXT:    %z = nn.relu %y : tensor<1x1x4x4xf32>
func.func @overflow(%x: tensor<1x2x4x4xf32> {nn.sample = #nn.data<300.0 : tensor<1x2x4x4xf32>>}) -> tensor<1x1x4x4xf32> {
  %w = nn.constant 300.0 : tensor<1x2x1x1xf32>
  %y = nn.conv %x, %w : tensor<1x1x4x4xf32> loc("conv")
  %z = nn.relu %y : tensor<1x1x4x4xf32> loc("relu")
  func.return %z : tensor<1x1x4x4xf32>
}
