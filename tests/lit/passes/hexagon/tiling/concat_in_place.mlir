// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650 vtcm=20KiB},concat-in-place' | filecheck %s
// RUN: not npu-opt %s --concat-in-place 2>&1 | filecheck %s --check-prefix=UNTARGETED

// UNTARGETED: error: the module has no target; run set-target{name=sm8650} first

!flat = !tile.tile<32x32xf16>
!crouton = !tile.tile<32x32xf16, crouton<rows = [0], cols = [1]>>

tile.kernel @tanh(%x: tensor<32x32xf16>) on vector {
  %0 = nn.tanh %x : tensor<32x32xf16>
  tile.yield %0
}
tile.kernel @half(%x: tensor<32x16xf16>) on vector {
  %0 = nn.tanh %x : tensor<32x16xf16>
  tile.yield %0
}
tile.kernel @turn(%x: tensor<32x32xf16>) on vector {
  %0 = nn.transpose %x <permutation = [1, 0]> : tensor<32x32xf16>
  tile.yield %0
}

// Part 2 is in another layout, part 3 is loaded, and part 5 starts in the middle of a crouton.
// CHECK-LABEL: @parts
// CHECK:       tile.join {{.*}} in_place [0, 1, 4] :
func.func @parts(%x: tensor<32x32xf16>) {
  %t = tile.load %x : !flat
  %a = tile.apply @tanh %t : !crouton
  %b = tile.apply @tanh %t : !crouton
  %c = tile.apply @tanh %t : !flat
  %d = tile.apply @half %t[0:32, 0:16] : !tile.tile<32x16xf16, crouton<rows = [0], cols = [1]>>
  %e = tile.apply @half %t[0:32, 16:32] : !tile.tile<32x16xf16, crouton<rows = [0], cols = [1]>>
  %j = tile.join %a, %b, %c, %t, %d, %e into [0:32, 0:32], [0:32, 32:64], [0:32, 64:96], [0:32, 96:128], [0:32, 128:144], [0:32, 144:160] : !tile.tile<32x160xf16, crouton<rows = [0], cols = [1]>>
  func.return
}

// A tile lives in one place only, and joins nest.
// CHECK-LABEL: @nested
// CHECK:       tile.join {{.*}} in_place [0, 1] :
// CHECK-NEXT:  tile.join {{.*}} in_place [0] :
func.func @nested(%x: tensor<32x32xf16>) {
  %t = tile.load %x : !flat
  %a = tile.apply @tanh %t : !flat
  %b = tile.apply @tanh %t : !flat
  %j = tile.join %a, %b into [0:32, 0:32], [32:64, 0:32] : !tile.tile<64x32xf16>
  %k = tile.join %j, %a into [0:64, 0:32], [64:96, 0:32] : !tile.tile<96x32xf16>
  func.return
}

// An elementwise result overwrites a computed operand that nothing else reads.
// CHECK-LABEL: @elementwise
// CHECK-NEXT:  tile.load
// CHECK-NEXT:  tile.apply @tanh %{{[a-z0-9]+}} :
// CHECK-NEXT:  tile.apply @tanh %{{[a-z0-9]+}} overwrites 0 :
// CHECK-NEXT:  tile.apply @turn %{{[a-z0-9]+}} :
// CHECK-NEXT:  tile.apply @tanh %{{[a-z0-9]+}} :
// CHECK-NEXT:  tile.apply @tanh %{{[a-z0-9]+}} :
func.func @elementwise(%x: tensor<32x32xf16>) {
  %t = tile.load %x : !flat
  %a = tile.apply @tanh %t : !flat
  %b = tile.apply @tanh %a : !flat
  %c = tile.apply @turn %b : !flat
  %d = tile.apply @tanh %c : !flat
  %e = tile.apply @tanh %c : !flat
  func.return
}

// Making the first part in place would hold the whole result beside an 18 KiB operand.
// CHECK-LABEL: @no_room
// CHECK:       tile.join {{.*}} in_place [1] :
func.func @no_room(%x: tensor<288x32xf16>) {
  %t = tile.load %x : !tile.tile<288x32xf16>
  %a = tile.apply @tanh %t[0:32, 0:32] : !flat
  %b = tile.apply @turn %a : !flat
  %j = tile.join %a, %b into [0:32, 0:32], [32:64, 0:32] : !tile.tile<64x32xf16>
  func.return
}
