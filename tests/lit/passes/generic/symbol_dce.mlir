// RUN: npu-opt %s --symbol-dce | filecheck %s

// CHECK: tile.kernel @used
// CHECK-NOT: @dead
// CHECK: func.func private @called
// CHECK: func.func @main
tile.kernel @used(%x: tensor<8xf32>) on vector {
  %y = nn.tanh %x : tensor<8xf32>
  tile.yield %y
}
tile.kernel @dead_kernel(%x: tensor<8xf32>) on vector {
  %y = nn.exp %x : tensor<8xf32>
  tile.yield %y
}
func.func private @dead_cycle() {
  call @dead_cycle() : () -> ()
  return
}
func.func private @called(%x: tensor<8xf32>) {
  %t = tile.load %x : !tile.tile<8xf32>
  %y = tile.apply @used %t : !tile.tile<8xf32>
  return
}
func.func @main(%x: tensor<8xf32>) {
  call @called(%x) : (tensor<8xf32>) -> ()
  return
}
