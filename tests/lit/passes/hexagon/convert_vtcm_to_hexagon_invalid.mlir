// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=2MiB},convert-vtcm-to-hexagon)'

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc : !vtcm.buffer<8x64xf16>
  // expected-error @+1 {{names a buffer that has no address; run milp-place or pack-vtcm first}}
  vtcm.load %x -> %a
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  // expected-error @+1 {{ends at byte 2099200 of core 0, but sm8650 has 1 core(s) with a budget of 2097152 bytes}}
  %a = vtcm.alloc at 2097152 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  return
}

// -----

// expected-error @+1 {{takes IR at the level vtcm, but @main is at the level hexagon; leave it out}}
func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  vtcm.load %x -> %a
  return
}
