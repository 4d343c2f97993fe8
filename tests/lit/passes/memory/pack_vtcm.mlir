// RUN: npu-opt %s --split-input-file --pass-pipeline='builtin.module(set-target{vtcm=8KiB},pack-vtcm)' | filecheck %s

// %a is dead by the time %c is written, so they share an address.

// CHECK:      %a = vtcm.alloc at [[SHARED:[0-9]+]] :
// CHECK-NEXT: %b = vtcm.alloc at {{[0-9]+}} :
// CHECK-NEXT: %c = vtcm.alloc at [[SHARED]] :
func.func @main(%x: tensor<1024xf32>) {
  %a = vtcm.alloc : !vtcm.buffer<1024xf32>
  %b = vtcm.alloc : !vtcm.buffer<1024xf32>
  %c = vtcm.alloc : !vtcm.buffer<1024xf32>
  vtcm.load %x -> %a
  vtcm.copy %a -> %b
  vtcm.copy %b -> %c
  func.return
}

// -----

// A placed buffer stays, and the others fill the room on either side of it.

// CHECK:      %placed = vtcm.alloc at 2048 :
// CHECK-NEXT: %long = vtcm.alloc at 0 :
// CHECK-NEXT: %wide = vtcm.alloc at 4096 :
func.func @main(%x: tensor<512xf32>) {
  %placed = vtcm.alloc at 2048 : !vtcm.buffer<512xf32>
  %long = vtcm.alloc : !vtcm.buffer<512xf32>
  %wide = vtcm.alloc : !vtcm.buffer<1024xf32>
  vtcm.load %x -> %long
  vtcm.copy %long -> %placed
  vtcm.copy %placed -> %wide[0:512]
  vtcm.copy %long -> %wide[512:1024]
  func.return
}

// -----

// Each core has its own memory, and the two ends of a move may overlap.

// CHECK:      %a = vtcm.alloc at 0 :
// CHECK-NEXT: %b = vtcm.alloc at 0 core 1 :
// CHECK-NEXT: %c = vtcm.alloc at 0 core 1 :
func.func @main(%x: tensor<2048xf32>) {
  %a = vtcm.alloc : !vtcm.buffer<2048xf32>
  %b = vtcm.alloc core 1 : !vtcm.buffer<2048xf32>
  %c = vtcm.alloc core 1 : !vtcm.buffer<2048xf32>
  vtcm.load %x -> %a
  vtcm.send %a -> %b
  vtcm.move %b -> %c
  func.return
}
