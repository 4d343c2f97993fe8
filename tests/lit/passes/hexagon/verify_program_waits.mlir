// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=2MiB},verify-program)'

// Read after write.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  // expected-error @+1 {{reads %a <8x64xf16> at bytes 0 to 2048 while 'hexagon.load'}}
  %0 = hexagon.hvx @relu %a -> %a
  hexagon.wait %0
  return
}

// -----

// Write after read, through another buffer at the same address.

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  %again = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  hexagon.wait %loaded
  %0 = hexagon.copy %a -> %b
  // expected-error @+1 {{may still be using those bytes on the HVX queue}}
  %1 = hexagon.load %x -> %again dma <0 -> 0, 1024 bytes>
  return
}

// -----

// Write after write.

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  hexagon.wait %loaded
  %0 = hexagon.copy %a -> %b
  // expected-error @+1 {{writes %b <8x64xf16> at bytes 2048 to 4096 while 'hexagon.copy'}}
  %1 = hexagon.load %x -> %b dma <0 -> 0, 1024 bytes>
  return
}

// -----

// A wait does not complete later ops on its queue.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  %later = hexagon.load %x -> %b dma <0 -> 0, 1024 bytes>
  hexagon.wait %loaded
  %0 = hexagon.hvx @relu %a -> %a
  // expected-error @+1 {{reads %b}}
  %1 = hexagon.hvx @relu %b -> %b
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  // expected-error @+1 {{may still be running on the DMA queue; wait for it}}
  return
}

// -----

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  hexagon.wait %loaded
  // expected-error @+1 {{is not a hexagon step}}
  vtcm.copy %a -> %b
  return
}

// -----

// Accepted: a wait completes earlier ops on its queue, and two queues may read one buffer.

tile.kernel @relu(%x: tensor<8x64xf16>) on vector {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %y = tile.output : tensor<8x64xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  %b = vtcm.alloc at 2048 : !vtcm.buffer<8x64xf16>
  %loaded = hexagon.load %x -> %a dma <0 -> 0, 1024 bytes>
  %later = hexagon.load %x -> %b dma <0 -> 0, 1024 bytes>
  hexagon.wait %later
  %0 = hexagon.hvx @relu %a -> %b
  %1 = hexagon.store %a -> %y dma <0 -> 0, 1024 bytes>
  hexagon.wait %0
  hexagon.wait %1
  return
}
