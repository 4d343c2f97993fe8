// RUN: npu-opt %s --raise-composites | filecheck %s
// RUN: npu-opt %s --canonicalize --raise-composites | filecheck %s

// CHECK-LABEL: @layer_norm
// CHECK-NEXT:    nn.layer_norm %x <axes = [1], epsilon = 1.0e-12>
// CHECK-NEXT:    func.return
func.func @layer_norm(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %two = nn.constant 2.0 : tensor<f32>
  %epsilon = nn.constant 1.0e-12 : tensor<f32>
  %mean = nn.reduce %x <combine = sum, axes = [1], scale = 0.25> : tensor<3x1xf32>
  %d = nn.sub %x, %mean : tensor<3x4xf32>
  %square = nn.pow %d, %two : tensor<3x4xf32>
  %variance = nn.reduce %square <combine = sum, axes = [1], scale = 0.25> : tensor<3x1xf32>
  %safe = nn.add %variance, %epsilon : tensor<3x1xf32>
  %root = nn.sqrt %safe : tensor<3x1xf32>
  %y = nn.div %d, %root : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}

// With casts, a sum divided by its count, an axis dropped and put back, and a reciprocal.
// CHECK-LABEL: @rms_norm
// CHECK-NEXT:    nn.rms_norm %x <axes = [1], epsilon = 1.0e-06> : tensor<3x4xf16>
// CHECK-NEXT:    func.return
func.func @rms_norm(%x: tensor<3x4xf16>) -> tensor<3x4xf16> {
  %one = nn.constant 1.0 : tensor<f32>
  %count = nn.constant 4.0 : tensor<f32>
  %epsilon = nn.constant 1.0e-06 : tensor<f32>
  %wide = nn.cast %x <to = f32> : tensor<3x4xf32>
  %square = nn.mul %wide, %wide : tensor<3x4xf32>
  %sum = nn.reduce %square <combine = sum, axes = [1]> : tensor<3x1xf32>
  %flat = nn.reshape %sum <shape = [3]> : tensor<3xf32>
  %mean = nn.div %flat, %count : tensor<3xf32>
  %safe = nn.add %epsilon, %mean : tensor<3xf32>
  %root = nn.sqrt %safe : tensor<3xf32>
  %inverse = nn.div %one, %root : tensor<3xf32>
  %column = nn.reshape %inverse <shape = [3, 1]> : tensor<3x1xf32>
  %y = nn.mul %column, %wide : tensor<3x4xf32>
  %narrow = nn.cast %y <to = f16> : tensor<3x4xf16>
  func.return %narrow : tensor<3x4xf16>
}

// CHECK-LABEL: @softmax
// CHECK-NEXT:    nn.softmax %x <axes = [0]>
// CHECK-NEXT:    func.return
func.func @softmax(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %peak = nn.reduce %x <combine = max, axes = [0]> : tensor<1x4xf32>
  %shifted = nn.sub %x, %peak : tensor<3x4xf32>
  %e = nn.exp %shifted : tensor<3x4xf32>
  %total = nn.reduce %e <combine = sum, axes = [0]> : tensor<1x4xf32>
  %y = nn.div %e, %total : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @gelu_erf
// CHECK-NEXT:    nn.gelu %x : tensor<4xf32>
// CHECK-NEXT:    func.return
func.func @gelu_erf(%x: tensor<4xf32>) -> tensor<4xf32> {
  %root2 = nn.constant 1.4142135 : tensor<f32>
  %one = nn.constant 1.0 : tensor<f32>
  %half = nn.constant 0.5 : tensor<f32>
  %a = nn.div %x, %root2 : tensor<4xf32>
  %b = nn.erf %a : tensor<4xf32>
  %c = nn.add %b, %one : tensor<4xf32>
  %d = nn.mul %x, %c : tensor<4xf32>
  %y = nn.mul %d, %half : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// CHECK-LABEL: @gelu_tanh
// CHECK-NEXT:    nn.gelu %x <approximate = true>
// CHECK-NEXT:    func.return
func.func @gelu_tanh(%x: tensor<4xf32>) -> tensor<4xf32> {
  %three = nn.constant 3.0 : tensor<f32>
  %kappa = nn.constant 0.044715 : tensor<f32>
  %beta = nn.constant 0.7978846 : tensor<f32>
  %one = nn.constant 1.0 : tensor<f32>
  %half = nn.constant 0.5 : tensor<f32>
  %cube = nn.pow %x, %three : tensor<4xf32>
  %a = nn.mul %kappa, %cube : tensor<4xf32>
  %b = nn.add %x, %a : tensor<4xf32>
  %c = nn.mul %beta, %b : tensor<4xf32>
  %d = nn.tanh %c : tensor<4xf32>
  %e = nn.add %one, %d : tensor<4xf32>
  %f = nn.mul %half, %e : tensor<4xf32>
  %y = nn.mul %x, %f : tensor<4xf32>
  func.return %y : tensor<4xf32>
}

// CHECK-LABEL: @near_misses
// CHECK-NOT:     {{nn.softmax|nn.gelu|nn.rms_norm}}
// CHECK:         func.return
func.func @near_misses(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) {
  // The sums of rows divide the columns.
  %e = nn.exp %x : tensor<4x4xf32>
  %total = nn.reduce %e <combine = sum, axes = [1]> : tensor<4x1xf32>
  %row = nn.reshape %total <shape = [4]> : tensor<4xf32>
  %crossed = nn.div %e, %row : tensor<4x4xf32>
  // The mean divides by n - 1.
  %square = nn.mul %x, %x : tensor<4x4xf32>
  %mean = nn.reduce %square <combine = sum, axes = [1], scale = 0.3333333> : tensor<4x1xf32>
  %root = nn.sqrt %mean : tensor<4x1xf32>
  %unbiased = nn.div %x, %root : tensor<4x4xf32>
  // The slope is not the root of a half.
  %slope = nn.constant 0.7 : tensor<f32>
  %one = nn.constant 1.0 : tensor<f32>
  %half = nn.constant 0.5 : tensor<f32>
  %a = nn.mul %x, %slope : tensor<4x4xf32>
  %b = nn.erf %a : tensor<4x4xf32>
  %c = nn.add %b, %one : tensor<4x4xf32>
  %d = nn.mul %x, %c : tensor<4x4xf32>
  %shallow = nn.mul %d, %half : tensor<4x4xf32>
  func.return %crossed, %unbiased, %shallow : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>
}

// CHECK-LABEL: @intermediate_has_another_user
// CHECK:         %y = nn.div %e, %total
func.func @intermediate_has_another_user(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %e = nn.exp %x : tensor<4xf32>
  %total = nn.reduce %e <combine = sum, axes = [0]> : tensor<1xf32>
  %y = nn.div %e, %total : tensor<4xf32>
  func.return %y, %e : tensor<4xf32>, tensor<4xf32>
}

// Flax takes the variance from the mean of the squares, and scales the statistic by the gain.
// CHECK-LABEL: @variance_from_squares
// CHECK:         %[[NORM:.*]] = nn.layer_norm %x <axes = [1], epsilon = 1.0e-06>
// CHECK-NEXT:    nn.mul %[[NORM]], %gain
func.func @variance_from_squares(%x: tensor<3x4xf32>, %other: tensor<3x1xf32>) -> tensor<3x4xf32> {
  %epsilon = nn.constant 1.0e-06 : tensor<f32>
  %gain = nn.constant [1.0, 2.0, 3.0, 4.0] : tensor<4xf32>
  %mean = nn.reduce %x <combine = sum, axes = [1], scale = 0.25> : tensor<3x1xf32>
  %squares = nn.mul %x, %x : tensor<3x4xf32>
  %0 = nn.reduce %squares <combine = sum, axes = [1], scale = 0.25> : tensor<3x1xf32>
  %1 = nn.mul %mean, %mean : tensor<3x1xf32>
  %2 = nn.sub %0, %1 : tensor<3x1xf32>
  %3 = nn.relu %2 : tensor<3x1xf32>
  %4 = nn.add %3, %epsilon : tensor<3x1xf32>
  %5 = nn.sqrt %4 : tensor<3x1xf32>
  %factor = nn.div %gain, %5 : tensor<3x4xf32>
  %centred = nn.sub %x, %mean : tensor<3x4xf32>
  %y = nn.mul %centred, %factor : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @not_the_mean_squared
// CHECK-NOT:     nn.layer_norm
// CHECK:         func.return
func.func @not_the_mean_squared(%x: tensor<3x4xf32>, %other: tensor<3x1xf32>) -> tensor<3x4xf32> {
  %epsilon = nn.constant 1.0e-06 : tensor<f32>
  %gain = nn.constant [1.0, 2.0, 3.0, 4.0] : tensor<4xf32>
  %mean = nn.reduce %x <combine = sum, axes = [1], scale = 0.25> : tensor<3x1xf32>
  %squares = nn.mul %x, %x : tensor<3x4xf32>
  %0 = nn.reduce %squares <combine = sum, axes = [1], scale = 0.25> : tensor<3x1xf32>
  %1 = nn.mul %mean, %other : tensor<3x1xf32>
  %2 = nn.sub %0, %1 : tensor<3x1xf32>
  %3 = nn.relu %2 : tensor<3x1xf32>
  %4 = nn.add %3, %epsilon : tensor<3x1xf32>
  %5 = nn.sqrt %4 : tensor<3x1xf32>
  %factor = nn.div %gain, %5 : tensor<3x4xf32>
  %centred = nn.sub %x, %mean : tensor<3x4xf32>
  %y = nn.mul %centred, %factor : tensor<3x4xf32>
  func.return %y : tensor<3x4xf32>
}
