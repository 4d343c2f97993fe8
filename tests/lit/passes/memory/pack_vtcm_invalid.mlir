// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=8KiB},pack-vtcm)'

func.func @main(%x: tensor<1536xf32>) {
  %a = vtcm.alloc : !vtcm.buffer<1536xf32>
  %b = vtcm.alloc : !vtcm.buffer<1536xf32>
  vtcm.load %x -> %a
  // expected-error @below {{it is impossible to pack the 12288 bytes that are live here in 8192}}
  vtcm.copy %a -> %b
  func.return
}

// -----

// There are bytes enough, but the placed buffer splits them.
// expected-error @below {{it is impossible to pack the buffers of core 0 in 8192 bytes}}
func.func @main(%x: tensor<512xf32>) {
  %placed = vtcm.alloc at 2048 : !vtcm.buffer<512xf32>
  %wide = vtcm.alloc : !vtcm.buffer<1536xf32>
  vtcm.load %x -> %placed
  vtcm.copy %placed -> %wide[0:512]
  func.return
}

// -----

func.func @main(%x: tensor<512xf32>) {
  // expected-error @below {{the buffer ends at byte 10240, beyond 8192}}
  %placed = vtcm.alloc at 8192 : !vtcm.buffer<512xf32>
  %b = vtcm.alloc : !vtcm.buffer<512xf32>
  vtcm.load %x -> %placed
  vtcm.copy %placed -> %b
  func.return
}
