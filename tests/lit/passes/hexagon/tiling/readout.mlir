// RUN: npu-opt %s --split-input-file --pass-pipeline='set-target{name=sm8650 vtcm=64KiB},tile-groups' | filecheck %s

// Each piece of a long sum leaves the matrix unit in fp16, and the vector unit keeps the total in fp32.
// CHECK:       tile.kernel @matmul_0({{.*}}) on matrix {
// CHECK-NEXT:    nn.matmul %0, %1 : tensor<32x32xf16>
// CHECK:       tile.kernel @matmul_0_sum(%0: tensor<32x32xf16>) on vector {
// CHECK:       tile.kernel @[[LAST:.*]]_sum(%0: tensor<32x32xf16>, %1: tensor<32x32xf32>) on vector {
// CHECK:         nn.add
// CHECK:         nn.cast {{.*}} <to = f16>
// CHECK-NEXT:    nn.relu
// CHECK-LABEL: @long_sum
// CHECK:       %[[PART:.*]] = tile.apply @matmul_0 {{.*}} : !tile.tile<32x32xf16,
// CHECK-NEXT:  tile.apply @matmul_0_sum %[[PART]] : !tile.tile<32x32xf32,
func.func @long_sum(%x: tensor<32x768xf16>) -> tensor<32x32xf16> {
  %w = nn.constant 1 : tensor<768x32xf16>
  %y = nn.matmul %x, %w : tensor<32x32xf16>
  %z = nn.relu %y : tensor<32x32xf16>
  return %z : tensor<32x32xf16>
}

// -----

// A result that must not be rounded is no work for the matrix unit.
// CHECK:       the product in 'scores' runs on HVX: the result must be f32, and HMX gives only f16
// CHECK-NOT:   on matrix
func.func @wide(%x: tensor<32x32xf16>) -> tensor<32x32xf32> {
  %y = nn.matmul %x, %x <to = f32> : tensor<32x32xf32> loc("scores")
  return %y : tensor<32x32xf32>
}
