// RUN: printf 'base = "sm8650"\ncores = 2\n' > %t.toml
// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target{name="%t.toml"},milp-place)' | filecheck %s
// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target{name="%t.toml"},milp-place{exact=true})' | filecheck %s
// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target{name="%t.toml"},milp-place{balance=1.0})' | filecheck %s --check-prefix=ONE

// Each core takes a branch, and only the small result of one of them crosses. With no limit on balance, nothing does.

// CHECK:      npu.placement = {bound = 4 : i64, {{.*}} objective = 4 : i64, reloaded_bytes = 0 : i64, sent_bytes = 4 : i64,
// CHECK:      %a = vtcm.alloc at {{[0-9]+}} :
// CHECK:      %a2 = vtcm.alloc at {{[0-9]+}} :
// CHECK:      %b = vtcm.alloc at {{[0-9]+}} core 1 :
// CHECK:      %b2 = vtcm.alloc at {{[0-9]+}} core 1 :
// CHECK:      vtcm.send
// CHECK:      vtcm.store
// ONE:        objective = 0 : i64
// ONE-NOT:    core 1
tile.kernel @square(%p: tensor<512xf32>) on vector {
  %square = nn.mul %p, %p : tensor<512xf32>
  tile.yield %square
}
tile.kernel @add(%p: tensor<1xf32>, %q: tensor<1xf32>) on vector {
  %sum = nn.add %p, %q : tensor<1xf32>
  tile.yield %sum
}
func.func @main(%x: tensor<1024xf32>) -> tensor<1xf32> {
  %y = tile.output : tensor<1xf32>
  %a = vtcm.alloc : !vtcm.buffer<512xf32>
  %b = vtcm.alloc : !vtcm.buffer<512xf32>
  %a2 = vtcm.alloc : !vtcm.buffer<512xf32>
  %b2 = vtcm.alloc : !vtcm.buffer<512xf32>
  %a0 = vtcm.alloc : !vtcm.buffer<1xf32>
  %b0 = vtcm.alloc : !vtcm.buffer<1xf32>
  %sum = vtcm.alloc : !vtcm.buffer<1xf32>
  vtcm.load %x[0:512] -> %a
  vtcm.load %x[512:1024] -> %b
  vtcm.apply @square %a -> %a2
  vtcm.apply @square %b -> %b2
  vtcm.copy %a2[0:1] -> %a0
  vtcm.copy %b2[0:1] -> %b0
  vtcm.apply @add %a0, %b0 -> %sum
  vtcm.store %sum -> %y
  func.return %y : tensor<1xf32>
}
