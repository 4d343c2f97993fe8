// RUN: npu-opt %s --split-input-file --pass-pipeline=split-heads | filecheck %s
// RUN: npu-opt %s --pass-pipeline='split-heads{projections=true}' | filecheck %s --check-prefix=OWN

// CHECK:         nn.matmul {{.*}} : tensor<1x5x8xf32>
// CHECK-COUNT-2: nn.softmax {{.*}} <axes = [2]> : tensor<1x5x5xf32>
// CHECK:         %[[Y:.*]] = nn.concat %{{.*}}, %{{.*}} <axis = 2> : tensor<1x5x8xf32>
// CHECK-NEXT:    return %[[Y]]
// OWN:           nn.constant {{.*}} : tensor<8x4xf32>
// OWN-NOT:       nn.matmul {{.*}} : tensor<1x5x8xf32>
func.func @attention(%x: tensor<1x5x8xf32>) -> tensor<1x5x8xf32> {
  %w = nn.constant 0.5 : tensor<8x8xf32>
  %0 = nn.matmul %x, %w : tensor<1x5x8xf32>
  %1 = nn.reshape %0 <shape = [1, 5, 2, 4]> : tensor<1x5x2x4xf32>
  %heads = nn.transpose %1 <permutation = [0, 2, 1, 3]> : tensor<1x2x5x4xf32>
  %keys = nn.transpose %1 <permutation = [0, 2, 3, 1]> : tensor<1x2x4x5xf32>
  %2 = nn.matmul %heads, %keys : tensor<1x2x5x5xf32>
  %3 = nn.softmax %2 <axes = [3]> : tensor<1x2x5x5xf32>
  %4 = nn.matmul %3, %heads : tensor<1x2x5x4xf32>
  %5 = nn.transpose %4 <permutation = [0, 2, 1, 3]> : tensor<1x5x2x4xf32>
  %6 = nn.reshape %5 <shape = [1, 5, 8]> : tensor<1x5x8xf32>
  return %6 : tensor<1x5x8xf32>
}
