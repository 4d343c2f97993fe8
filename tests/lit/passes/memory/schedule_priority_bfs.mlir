// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650 vtcm=16KiB},schedule-priority-bfs' | filecheck %s --check-prefixes=CHECK,SMALL
// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650 vtcm=12KiB},schedule-priority-bfs' | filecheck %s --check-prefixes=CHECK,LARGE
// RUN: not npu-opt %s --schedule-priority-bfs 2>&1 | filecheck %s --check-prefix=UNTARGETED

// UNTARGETED: error: the module has no target; run set-target{name=sm8650} first

// Breadth first, two wide tiles are live at once. Depth first, and the deeper branch first, only one is.
// SMALL: npu.schedule = {peak_bytes = 14336 : i64, verdict = "SMALL"}
// LARGE: npu.schedule = {peak_bytes = 14336 : i64, verdict = "LARGE"}

!narrow = !tile.tile<1x512xf32>
!wide = !tile.tile<5x512xf32>

tile.kernel @widen(%x: tensor<1x512xf32>) on vector {
  %0 = nn.broadcast %x <shape = [5, 512]> : tensor<5x512xf32>
  tile.yield %0
}
tile.kernel @sum(%x: tensor<5x512xf32>) on vector {
  %0 = nn.reduce %x <combine = sum, axes = [0]> : tensor<1x512xf32>
  tile.yield %0
}
tile.kernel @tanh(%x: tensor<1x512xf32>) on vector {
  %0 = nn.tanh %x : tensor<1x512xf32>
  tile.yield %0
}
tile.kernel @add(%a: tensor<1x512xf32>, %b: tensor<1x512xf32>) on vector {
  %0 = nn.add %a, %b : tensor<1x512xf32>
  tile.yield %0
}

// CHECK-LABEL: func.func @main
// CHECK:       tile.load %{{.*}}[1:2, 0:512]
// CHECK-NEXT:  tile.apply @widen
// CHECK-NEXT:  tile.apply @sum
// CHECK-NEXT:  tile.apply @tanh
// CHECK-NEXT:  tile.load %{{.*}}[0:1, 0:512]
// CHECK-NEXT:  tile.apply @widen
// CHECK-NEXT:  tile.apply @sum
// CHECK-NEXT:  tile.apply @add
// CHECK-NEXT:  tile.store
func.func @main(%x: tensor<2x512xf32>) -> tensor<1x512xf32> {
  %y = tile.output : tensor<1x512xf32>
  %a = tile.load %x[0:1, 0:512] : !narrow
  %b = tile.load %x[1:2, 0:512] : !narrow
  %wide_a = tile.apply @widen %a : !wide
  %wide_b = tile.apply @widen %b : !wide
  %sum_a = tile.apply @sum %wide_a : !narrow
  %sum_b = tile.apply @sum %wide_b : !narrow
  %deeper = tile.apply @tanh %sum_b : !narrow
  %total = tile.apply @add %sum_a, %deeper : !narrow
  tile.store %total -> %y
  func.return %y : tensor<1x512xf32>
}
