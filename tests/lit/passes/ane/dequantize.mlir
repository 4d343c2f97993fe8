// RUN: npu-opt %s --dequantize | filecheck %s

// Saturation stays, since it can stand for a ReLU; rounding and the integers go.
// CHECK: no int8 encoding is known
// CHECK: func.func
// CHECK-NOT: i8
// CHECK: nn.maximum
// CHECK: nn.minimum
// CHECK-NOT: i8
// CHECK-NOT: nn.round
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %scale = nn.constant 0.5 : tensor<f32>
  %zero = nn.constant 3 : tensor<ui8>
  %q = nn.quantize %x, %scale, %zero : tensor<4xui8>
  %y = nn.dequantize %q, %scale, %zero : tensor<4xf32>
  return %y : tensor<4xf32>
}
