// RUN: %roundtrip
// RUN: %generic-roundtrip

// CHECK: nki.dma_gather %rows, %numbers -> %tile
// CHECK: nki.dma_gather %rows, %numbers, %tile <keeps = true> -> %tile
// CHECK: nki.dma_scatter %tile, %numbers -> %rows
// CHECK: nki.return %argument
func.func @main(%input: tensor<500x32xf32>) -> tensor<500x32xf32> {
  %y = nki.kernel(%input) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 500, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_gather %rows, %numbers -> %tile
      nki.dma_gather %rows, %numbers, %tile <keeps = true> -> %tile
      nki.dma_scatter %tile, %numbers -> %rows
    }
    nki.return %argument
  }
  func.return %y : tensor<500x32xf32>
}
