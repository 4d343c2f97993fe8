// RUN: npu-opt %s --cse-checksum | filecheck %s

// CHECK-LABEL: @duplicated_branch
// CHECK-NEXT:    %w = nn.constant weight "ab"
// CHECK-NEXT:    %a = nn.matmul %x, %w
// CHECK-NEXT:    %b = nn.add %a, %x
// CHECK-NEXT:    func.return %b, %b
func.func @duplicated_branch(%x: tensor<1x64xf32>) -> (tensor<1x64xf32>, tensor<1x64xf32>) {
  %w = nn.constant weight "ab" : tensor<64x64xf32>
  %a = nn.matmul %x, %w : tensor<1x64xf32>
  %b = nn.add %a, %x : tensor<1x64xf32>
  %copy = nn.constant weight "ab" : tensor<64x64xf32>
  %c = nn.matmul %x, %copy : tensor<1x64xf32>
  %d = nn.add %x, %c : tensor<1x64xf32>
  func.return %b, %d : tensor<1x64xf32>, tensor<1x64xf32>
}

// CHECK-LABEL: @order_matters
// CHECK:         func.return %a, %b
func.func @order_matters(%x: tensor<2xf32>, %y: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %a = nn.sub %x, %y : tensor<2xf32>
  %b = nn.sub %y, %x : tensor<2xf32>
  func.return %a, %b : tensor<2xf32>, tensor<2xf32>
}

// Equal means bit for bit: the zeros differ, and the NaNs do not.
// CHECK-LABEL: @bits
// CHECK:         func.return %a, %b, %c, %c, %e, %f
func.func @bits(%x: tensor<1xf32>) -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<2xf32>, tensor<2xf32>) {
  %a = nn.constant 0.0 : tensor<f32>
  %b = nn.constant -0.0 : tensor<f32>
  %c = nn.constant nan : tensor<f32>
  %d = nn.constant nan : tensor<f32>
  %e = nn.pad %x <pads = [0, 1], fill = 0.0> : tensor<2xf32>
  %f = nn.pad %x <pads = [0, 1], fill = -0.0> : tensor<2xf32>
  func.return %a, %b, %c, %d, %e, %f : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<2xf32>, tensor<2xf32>
}
