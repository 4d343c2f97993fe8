// RUN: %roundtrip
// RUN: %generic-roundtrip

// CHECK: nki.kernel(%input) as ("x" %argument: memref<128x32xf32, "hbm">) : tensor<128x32xf32> {
// CHECK: nki.view %argument "x" : memref<128x32xf32, "hbm">
// CHECK: %t = nki.alloc "t" : memref<48x2x16xf32, "sbuf">
// CHECK: loop.for "i" %i, %i_size over 128 by 48 {
// CHECK: nki.slice %x[48 * %i for %i_size, 1 for 16 by 2]
// CHECK: nki.slice %t[0 for %i_size, %i mod 2, 0 for 16]
// CHECK: nki.dma_copy %source -> %tile
// CHECK: nki.if_first %i {
// CHECK: nki.ramp 48 * %i + -1 by [1, -1]
// CHECK: } else {
// CHECK: nki.slice %p[0 for 16, 16 * ((%i + 1) mod 2) for 16]
// CHECK: nki.nc_matmul %tile, %tile -> %sums accumulate %i
// CHECK: %turns = nki.count %i
// CHECK: nki.slice %t[0 for 48, %turns mod 2, 0 for 16]
// CHECK: nki.return %result
func.func @main(%input: tensor<128x32xf32>) -> tensor<128x32xf32> {
  %y = nki.kernel(%input) as ("x" %argument: memref<128x32xf32, "hbm">) : tensor<128x32xf32> {
    %result = nki.alloc "y" : memref<128x32xf32, "hbm">
    nki.stage {
      %x = nki.view %argument "x" : memref<128x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x2x16xf32, "sbuf">
      %p = nki.alloc "p" : memref<16x32xf32, "psum">
      loop.for "i" %i, %i_size over 128 by 48 {
        %source = nki.slice %x[48 * %i for %i_size, 1 for 16 by 2]
        %tile = nki.slice %t[0 for %i_size, %i mod 2, 0 for 16]
        nki.dma_copy %source -> %tile
        nki.if_first %i {
          %ramp = nki.ramp 48 * %i + -1 by [1, -1]
          nki.iota %ramp -> %tile
        } else {
        }
        %sums = nki.slice %p[0 for 16, 16 * ((%i + 1) mod 2) for 16]
        nki.nc_matmul %tile, %tile -> %sums accumulate %i
        %turns = nki.count %i
        %next = nki.slice %t[0 for 48, %turns mod 2, 0 for 16]
        nki.tensor_copy %next -> %next
      }
    }
    nki.return %result
  }
  func.return %y : tensor<128x32xf32>
}
