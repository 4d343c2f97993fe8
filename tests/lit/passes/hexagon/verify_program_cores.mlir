// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{name=%S/Inputs/two_cores.toml},verify-program)'

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %far = vtcm.alloc at 0 core 1 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  // expected-error @+1 {{needs its buffers on one core, but names %a <8x64xf16> at bytes 0 to 2048 and %far}}
  vtcm.copy %a -> %far
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %far = vtcm.alloc at 0 core 1 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  %slot = hexagon.spill %a dma <0 -> 0, 1024 bytes> : !vtcm.spilled<8x64xf16>
  // expected-error @+1 {{reads a spill slot while 'hexagon.spill'}}
  %0 = hexagon.fill %slot -> %far dma <0 -> 0, 1024 bytes>
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %far = vtcm.alloc at 0 core 1 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  %0 = hexagon.store %a -> %y dma <0 -> 0, 1024 bytes>
  // expected-error @+1 {{reads [0:8, 0:64] of an output while 'hexagon.store'}}
  %1 = hexagon.load %y -> %far dma <0 -> 0, 1024 bytes>
  return
}

// -----

// A send runs on the sender's queue.

func.func @main(%x: tensor<8x64xf16>) {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %far = vtcm.alloc at 0 core 1 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  %0 = hexagon.send %a -> %far dma <0 -> 0, 1024 bytes>
  // expected-error @+1 {{reads %far <8x64xf16> at bytes 0 to 2048 of core 1 while 'hexagon.send'}}
  %1 = hexagon.store %far -> %y dma <0 -> 0, 1024 bytes>
  return
}

// -----

func.func @main(%x: tensor<32x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16>
  // expected-error @+1 {{a length of 4096, but the chip takes at most 4095}}
  %0 = hexagon.load %x -> %a dma <0 -> 0, 4096 bytes>
  return
}
