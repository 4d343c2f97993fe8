// RUN: %roundtrip
// RUN: %generic-roundtrip

// Fields print in the table's order, and only where they differ from their usual values.
// CHECK: ane.program(%{{.*}}) inputs {{\[\[}}5, 1, 1, 1, 2, 64, 64]] outputs {{\[\[}}4, 1, 1, 1, 2, 64, 64]] scratch 64 : tensor<2xf16> {
// CHECK-NEXT: ane.task <short, Win = 2, SrcRowStride = 0x40, PostScale = 0x3c00, Reg0c800Bit11 = 2>
// CHECK-NEXT: ane.task <packets [0:16], Cin = 3> {note}
// CHECK-NEXT: ane.task <SideBaseAddr = [0x0, 0x1, 0x2, 0x3]> weights(2.0 : tensor<1x1x1x1xf16>)
func.func @main(%x: tensor<2xf16>) -> tensor<2xf16> {
  %y = ane.program(%x) inputs [[5, 1, 1, 1, 2, 64, 64]] outputs [[4, 1, 1, 1, 2, 64, 64]] scratch 64 : tensor<2xf16> {
    ane.task <short, Reg0c800Bit11 = 2, PostScale = 15360, Kw = 1, SrcRowStride = 64, Win = 2>
    ane.task <packets [0:16], Cin = 3> {note}
    ane.task <SideBaseAddr = [0, 1, 2, 3]> weights(2.0 : tensor<1x1x1x1xf16>)
  }
  return %y : tensor<2xf16>
}
