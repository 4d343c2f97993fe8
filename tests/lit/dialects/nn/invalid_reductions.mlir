// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot multiply 2x3xf32 by 2x3xf32}}
  %y = nn.matmul %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x3xf16>) {
  // expected-error @+1 {{float operands must have one element type}}
  %y = nn.matmul %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>) {
  // expected-error @+1 {{only integers have zero points}}
  %y = nn.matmul %a, %b <zero_points = [1, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x2xi8>, %b: tensor<2x2xi8>) {
  // expected-error @+1 {{zero_points must have 2 entries}}
  %y = nn.matmul %a, %b <zero_points = [1]> : tensor<2x2xi32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>) {
  // expected-error @+1 {{must be all floats or all integers}}
  %y = nn.matmul %a, %b <to = i32> : tensor<2x3xi32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x3xf32>, %c: tensor<4x2x3xf32>) {
  // expected-error @+1 {{4x2x3xf32 does not broadcast to [2, 3]}}
  %y = nn.matmul %a, %b, %c : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>) {
  // expected-error @+1 {{takes an NCHW image and OIHW filters}}
  %y = nn.conv %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x5x5xf32>, %b: tensor<6x3x3x3xf32>) {
  // expected-error @+1 {{in 1 group(s) do not match the channels}}
  %y = nn.conv %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x5x5xf32>, %b: tensor<6x4x7x7xf32>) {
  // expected-error @+1 {{a window that spans [7, 7] does not fit [5, 5]}}
  %y = nn.conv %a, %b : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x5x5xf32>, %b: tensor<6x4x3x3xf32>) {
  // expected-error @+1 {{strides must be at least 1}}
  %y = nn.conv %a, %b <strides = [0, 1]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{combine must be one of sum, max, min, product}}
  %y = nn.reduce %a <combine = mean, axes = [0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{must be increasing}}
  %y = nn.reduce %a <combine = sum, axes = [1, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{only float sums scale}}
  %y = nn.reduce %a <combine = max, axes = [0], scale = 2.0> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2xi1>) {
  // expected-error @+1 {{cannot add or multiply booleans}}
  %y = nn.reduce %a <combine = sum, axes = [0]> : tensor<1xi1>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @+1 {{the window has more axes than 4xf32}}
  %y = nn.pool %a <combine = max, window = [2, 2], strides = [1, 1], dilations = [1, 1], pads = [0, 0, 0, 0]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<2x3xf32>) {
  // expected-error @+1 {{the earlier state must be 2x6xf32}}
  %y = nn.online_softmax %a, %b, %c : tensor<2x6xf32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @+1 {{the state must stay 2x6xf32}}
  %y = nn.online_softmax %a, %b <to = f16> : tensor<2x6xf16>
  return
}

// -----

func.func @main(%a: tensor<2xi32>) {
  // expected-error @+1 {{takes floats, not 2xi32}}
  %y = nn.softmax %a <axes = [0]> : tensor<2xi32>
  return
}

// -----

func.func @main(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{lie within the rank of 2x3xf32}}
  %y = nn.layer_norm %a <axes = [2]> : tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot start from 2x3xf32 on axis 1}}
  %y = nn.recurrence %x, %x, %x <axis = 1> : tensor<2x3xf32>
  return
}
