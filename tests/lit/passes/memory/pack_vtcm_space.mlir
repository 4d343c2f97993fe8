// RUN: npu-opt %s --pass-pipeline='builtin.module(set-target,pack-vtcm{space=3,4,3})' | filecheck %s
// RUN: not npu-opt %s --pass-pipeline='builtin.module(set-target,pack-vtcm{space=3,3,3})' 2>&1 | filecheck %s --check-prefix=IMPOSSIBLE
// RUN: not npu-opt %s --pass-pipeline='builtin.module(set-target,pack-vtcm{space=3,3,3 budget=0})' 2>&1 | filecheck %s --check-prefix=UNKNOWN
// RUN: not npu-opt %s --pass-pipeline='builtin.module(set-target,pack-vtcm{space=4,4})' 2>&1 | filecheck %s --check-prefix=RANK
// RUN: not npu-opt %s --pass-pipeline='builtin.module(set-target{vtcm=1MiB},pack-vtcm{space=9,8,8})' 2>&1 | filecheck %s --check-prefix=SIZE

// An image keeps its own grid of croutons. A flat buffer is a row, folded if the space is too narrow for it.

// CHECK:      %flat = vtcm.alloc corner {{.*}} extent [1, 4, 2] space [3, 4, 3] :
// CHECK-NEXT: %a = vtcm.alloc corner {{.*}} extent [2, 2, 2] space [3, 4, 3] :
// CHECK-NEXT: %b = vtcm.alloc corner {{.*}} extent [2, 2, 2] space [3, 4, 3] :
// IMPOSSIBLE: error: it is impossible to pack the buffers of core 0 in a space of 3x3x3 croutons
// UNKNOWN:    error: found no packing of the buffers of core 0 in a space of 3x3x3 croutons in 0 nodes, though one may exist
// RANK:       error: pack-vtcm: space needs three positive numbers
// SIZE:       error: pack-vtcm: the space takes 1179648 bytes, but 1048576 are available
func.func @main(%x: tensor<16x8x64xf16>) {
  %flat = vtcm.alloc : !vtcm.buffer<16x8x64xf16>
  %a = vtcm.alloc : !vtcm.buffer<16x8x64xf16, crouton<h = [0], w = [1], c = [2]>>
  %b = vtcm.alloc : !vtcm.buffer<16x8x64xf16, crouton<h = [0], w = [1], c = [2]>>
  vtcm.load %x -> %flat
  vtcm.copy %flat -> %a
  vtcm.copy %a -> %b
  func.return
}
