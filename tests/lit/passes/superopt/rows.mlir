// RUN: npu-opt %s --split-input-file --pass-pipeline='build-nugraph' | npu-opt --split-input-file | filecheck %s
// RUN: npu-opt %s --split-input-file --pass-pipeline='build-nugraph{in-place=false}' | filecheck %s --check-prefix=COPIED

// The indices of a whole table are the rows' numbers as they stand.
// CHECK-NOT: nugraph.graph
// CHECK: nugraph.take_rows %table, %ids <width = 64> : tensor<5x64xf32>
func.func @main(%table: tensor<1000x64xf32>, %ids: tensor<5xi32>) -> tensor<5x64xf32> {
  %y = nn.gather %table, %ids : tensor<5x64xf32>
  func.return %y : tensor<5x64xf32>
}

// -----

// One graph numbers the rows of both caches.
// CHECK: %[[K:.*]] = nn.reshape %k <shape = [400, 64]>
// CHECK: %[[ROWS:.*]] = nugraph.graph(%at
// CHECK: nugraph.put_rows %[[K]], %{{.*}}, %[[ROWS]] : tensor<400x64xf32>
// CHECK-NOT: nugraph.graph
// CHECK: nugraph.put_rows %{{.*}}, %{{.*}}, %[[ROWS]]
// COPIED: %[[K:.*]] = nn.reshape %k <shape = [400, 64]>
// COPIED: %{{.*}}, %[[COPY:.*]] = nugraph.graph(%at, %{{.*}}, %[[K]])
// COPIED: nugraph.put_rows %[[COPY]]
func.func @main(%k: tensor<4x100x64xf32>, %v: tensor<4x100x64xf32>, %new: tensor<4x1x64xf32>, %at: tensor<i32>)
    -> (tensor<4x100x64xf32>, tensor<4x100x64xf32>) {
  %a = nn.update_slice %k, %new, %at <axis = 1> : tensor<4x100x64xf32>
  %b = nn.update_slice %v, %new, %at <axis = 1> : tensor<4x100x64xf32>
  func.return %a, %b : tensor<4x100x64xf32>, tensor<4x100x64xf32>
}
