// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn2},build-nugraph,synthesize-isa,fuse-nodes,select-variant{columns=512 rivals=0},verify-kernel' | filecheck %s

// The last block of columns is short, and the sum is carried from block to block.
// CHECK: npu.candidates
// CHECK: nki.kernel(%x)
// CHECK: for jj over 1100 by 512 {
// CHECK: = input0[0 for 8, 512 * jj for jj_size]
// CHECK: first jj {
// CHECK: } later {
// CHECK: tensor_tensor<op = add>
func.func @main(%x: tensor<8x1100xf32>) -> tensor<8x1xf32> {
  %y = nn.reduce %x <combine = sum, axes = [1]> : tensor<8x1xf32>
  func.return %y : tensor<8x1xf32>
}
