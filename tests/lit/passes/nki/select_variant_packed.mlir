// RUN: npu-opt %s --pass-pipeline='nki-pipeline{target=trn1 effort=0}' | filecheck %s

// Each head has 2 rows and a matrix of its own. It makes two columns of a square, and four heads then leave together.
// CHECK: loop.for "bb" %bb, %bb_size over 4 by 1 {
// CHECK: nki.slice %input0_tile[2 * %bb for 2,
// CHECK: nki.slice %banks2[0 for 128, {{.*}}8 * %hh + 2 * %bb_1 for 2]
// CHECK-NEXT: nki.nc_matmul
// CHECK: nki.slice %banks[0 for 8, {{.*}}128 * %hh_1 for 128]
// CHECK-NEXT: nki.nc_transpose
// CHECK: nki.slice %t_tile[0 for 8, {{.*}}0 for 512]
// CHECK-NEXT: <op = tanh>
func.func @main(%x: tensor<8x2x64xf32>, %w: tensor<8x64x512xf32>) -> tensor<8x2x1xf32> {
  %p = nn.matmul %x, %w : tensor<8x2x512xf32>
  %t = nn.tanh %p : tensor<8x2x512xf32>
  %y = nn.reduce %t <combine = max, axes = [2]> : tensor<8x2x1xf32>
  func.return %y : tensor<8x2x1xf32>
}
