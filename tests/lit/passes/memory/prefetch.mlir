// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=4KiB},prefetch,verify-program)' | filecheck %s
// RUN: not npu-opt %s --split-input-file --pass-pipeline='builtin.module(set-target,prefetch{distance=-1})' 2>&1 | filecheck %s --check-prefix=OPTION

// OPTION: prefetch: distance is a number of steps, and cannot be -1

// Three tiles that took turns in one buffer now alternate between two.

// CHECK:      %a = vtcm.alloc at 0 :
// CHECK-NEXT: %b = vtcm.alloc at 2048 :
// CHECK-NEXT: %c = vtcm.alloc at 0 :
// CHECK-NEXT: vtcm.load %x[0:512] -> %a
// CHECK-NEXT: vtcm.load %x[512:1024] -> %b
// CHECK-NEXT: vtcm.apply @relu %a -> %a
// CHECK-NEXT: vtcm.load %x[1024:1536] -> %c
// CHECK-NEXT: vtcm.apply @relu %b -> %b
// CHECK-NEXT: vtcm.apply @relu %c -> %c
tile.kernel @relu(%x: tensor<512xf32>) on vector {
  %y = nn.relu %x : tensor<512xf32>
  tile.yield %y
}
func.func @main(%x: tensor<1536xf32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<512xf32>
  %b = vtcm.alloc at 0 : !vtcm.buffer<512xf32>
  %c = vtcm.alloc at 0 : !vtcm.buffer<512xf32>
  vtcm.load %x[0:512] -> %a
  vtcm.apply @relu %a -> %a
  vtcm.load %x[512:1024] -> %b
  vtcm.apply @relu %b -> %b
  vtcm.load %x[1024:1536] -> %c
  vtcm.apply @relu %c -> %c
  func.return
}

// -----

// A fill stays behind its spill.

// CHECK:      %slot = vtcm.spill %a
// CHECK-NEXT: %b = vtcm.alloc at 2048 :
// CHECK-NEXT: vtcm.fill %slot -> %b
// CHECK-NEXT: vtcm.copy %a[0:8] -> %a[8:16]
func.func @main(%x: tensor<512xf32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<512xf32>
  vtcm.load %x -> %a
  %slot = vtcm.spill %a : !vtcm.spilled<512xf32>
  vtcm.copy %a[0:8] -> %a[8:16]
  %b = vtcm.alloc at 0 : !vtcm.buffer<512xf32>
  vtcm.fill %slot -> %b
  func.return
}

// -----

func.func @main(%x: tensor<512xf32>) {
  // expected-error @+1 {{the buffer has no address}}
  %a = vtcm.alloc : !vtcm.buffer<512xf32>
  vtcm.load %x -> %a
  func.return
}

// -----

// expected-error @+1 {{@main is at the level hexagon; run it before convert-vtcm-to-hexagon}}
func.func @main(%x: tensor<512xf32>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<512xf32>
  %0 = hexagon.load %x -> %a dma <0 -> 0, 2048 bytes>
  hexagon.wait %0
  func.return
}
