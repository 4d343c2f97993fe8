// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='builtin.module(set-target{vtcm=2MiB},verify-program)'

// The rules of the matrix unit.

tile.kernel @dense(%a: tensor<32x64xf32>, %w: tensor<64x32xf32>) on matrix {
  // expected-error @+1 {{multiplies 32x64xf32, but HMX on sm8650 takes only}}
  %y = nn.matmul %a, %w : tensor<32x32xf32>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf32>
  %weights = nn.constant 1 : tensor<64x32xf32>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf32, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf32, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf32, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  vtcm.apply @dense %a, %w -> %y
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  // expected-error @+1 {{needs operand 0 in croutons, but <32x64xf16> is flat}}
  vtcm.apply @dense %a, %w -> %y
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  // expected-error @+1 {{needs its result in croutons}}
  vtcm.apply @dense %a, %w -> %y
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<64x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<64x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  // expected-error @+1 {{needs operand 0 to start on a crouton's corner, but [8:40, 0:64]}}
  vtcm.apply @dense %a[8:40, 0:64], %w -> %y
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>, %bias: tensor<32xf16>) on matrix {
  %y = nn.matmul %a, %w, %bias : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  %zeros = nn.constant 0 : tensor<32xf16>
  %bias = vtcm.alloc at 40960 : !vtcm.buffer<32xf16, crouton<rows = [], cols = [0]>>
  vtcm.load %zeros -> %bias
  // expected-error @+1 {{needs operand 2, a bias or scale, to be flat}}
  vtcm.apply @dense %a, %w, %bias -> %y
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  // expected-error @+1 {{in @dense is work that HMX cannot do}}
  %z = nn.exp %y : tensor<32x32xf16>
  tile.yield %z
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  vtcm.apply @dense %a, %w -> %y
  return
}

// -----

// The output stage comes after the product.

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %b = nn.relu %a : tensor<32x64xf16>
  // expected-error @+1 {{must take operand 0 from memory}}
  %y = nn.matmul %b, %w : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  vtcm.apply @dense %a, %w -> %y
  return
}

// -----

// expected-error @+1 {{is a matrix kernel with 0 matrix products}}
tile.kernel @relu(%x: tensor<8x64xf16>) on matrix {
  %y = nn.relu %x : tensor<8x64xf16>
  tile.yield %y
}

func.func @main(%x: tensor<8x64xf16>) {
  %a = vtcm.alloc at 0 : !vtcm.buffer<8x64xf16>
  vtcm.load %x -> %a
  vtcm.apply @relu %a -> %a
  return
}

// -----

// Accepted: the image behind im2col may have any layout.

tile.kernel @conv(%x: tensor<1x2x4x4xf16>, %w: tensor<32x18xf16>) on matrix scratch 2048 {
  %patches = nn.im2col %x <window = [3, 3]> : tensor<1x1x18x4xf16>
  %y = nn.matmul %w, %patches : tensor<1x1x32x4xf16>
  tile.yield %y
}

func.func @main(%x: tensor<1x2x4x4xf16>) {
  %weights = nn.constant 1 : tensor<32x18xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<1x2x4x4xf16>
  %w = vtcm.alloc at 2048 : !vtcm.buffer<32x18xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 4096 : !vtcm.buffer<1x1x32x4xf16, crouton<rows = [3], cols = [2]>>
  %scratch = vtcm.alloc at 6144 : !vtcm.buffer<2048xi8>
  vtcm.load %x -> %a
  vtcm.load %weights -> %w
  vtcm.apply @conv %a, %w -> %y, %scratch
  return
}

// -----

// expected-error @+1 {{gathers operand 1 of its product, but declares no scratch}}
tile.kernel @conv(%x: tensor<1x2x4x4xf16>, %w: tensor<32x18xf16>) on matrix {
  %patches = nn.im2col %x <window = [3, 3]> : tensor<1x1x18x4xf16>
  %y = nn.matmul %w, %patches : tensor<1x1x32x4xf16>
  tile.yield %y
}

func.func @main(%x: tensor<1x2x4x4xf16>) {
  %weights = nn.constant 1 : tensor<32x18xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<1x2x4x4xf16>
  %w = vtcm.alloc at 2048 : !vtcm.buffer<32x18xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 4096 : !vtcm.buffer<1x1x32x4xf16, crouton<rows = [3], cols = [2]>>
  %scratch = vtcm.alloc at 6144 : !vtcm.buffer<2048xi8>
  vtcm.load %x -> %a
  vtcm.load %weights -> %w
  vtcm.apply @conv %a, %w -> %y, %scratch
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %w = nn.constant 1 : tensor<2x1024xf16>
  %a = vtcm.alloc at 1046528 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %b = vtcm.alloc at 0 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 4096 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  %0 = hexagon.load %w -> %a dma <0 -> 0, 4096 bytes>
  %1 = hexagon.load %w -> %b dma <0 -> 0, 4096 bytes>
  hexagon.wait %1
  // expected-error @+1 {{runs across address 1048576 in %a <32x64xf16> at bytes 1046528 to 1050624}}
  %2 = hexagon.hmx @dense %a, %b -> %y
  hexagon.wait %2
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  %y = nn.matmul %a, %w : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %w = nn.constant 1 : tensor<2x1024xf16>
  %a = vtcm.alloc at 1046528 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %b = vtcm.alloc at 0 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 4096 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  %0 = hexagon.load %w -> %a dma <0 -> 0, 4096 bytes>
  %1 = hexagon.load %w -> %b dma <0 -> 0, 4096 bytes>
  hexagon.wait %1
  // expected-error @+1 {{has a cut at 1024, which is not between two croutons}}
  %2 = hexagon.hmx @dense %a, %b -> %y cuts [1024, 1048576]
  hexagon.wait %2
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>) on matrix {
  // expected-error @+1 {{in @dense gives 32x32xf32, but HMX reads out only f16}}
  %y = nn.matmul %a, %w <to = f32> : tensor<32x32xf32>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf32, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  vtcm.apply @dense %a, %w -> %y
  return
}

// -----

tile.kernel @dense(%a: tensor<32x64xf16>, %w: tensor<64x32xf16>, %s: tensor<32x32xf16>) on matrix {
  // expected-error @+1 {{in @dense starts from 32x32xf16, but HMX adds only a bias}}
  %y = nn.matmul %a, %w, %s : tensor<32x32xf16>
  tile.yield %y
}

func.func @main() {
  %ones = nn.constant 1 : tensor<32x64xf16>
  %weights = nn.constant 1 : tensor<64x32xf16>
  %a = vtcm.alloc at 0 : !vtcm.buffer<32x64xf16, crouton<rows = [0], cols = [1]>>
  %w = vtcm.alloc at 16384 : !vtcm.buffer<64x32xf16, crouton<rows = [0], cols = [1]>>
  %y = vtcm.alloc at 32768 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %ones -> %a
  vtcm.load %weights -> %w
  %zeros = nn.constant 0 : tensor<32x32xf16>
  %s = vtcm.alloc at 40960 : !vtcm.buffer<32x32xf16, crouton<rows = [0], cols = [1]>>
  vtcm.load %zeros -> %s
  vtcm.apply @dense %a, %w, %s -> %y
  return
}
