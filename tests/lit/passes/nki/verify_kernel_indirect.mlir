// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn1},verify-kernel' | filecheck %s

// CHECK: nki.dma_scatter
func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 500, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_scatter %tile, %numbers -> %rows
    }
    nki.return %argument
  }
  func.return %b : tensor<500x32xf32>
}

// -----

func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  // expected-error @+1 {{writes to the argument x, which the kernel must then return}}
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    %y = nki.alloc "y" : memref<500x32xf32, "hbm">
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 500, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_scatter %tile, %numbers -> %rows
    }
    nki.return %y
  }
  func.return %b : tensor<500x32xf32>
}

// -----

func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  // expected-error @+1 {{dma_gather: needs x to be a matrix, and a slice that has all of its rows}}
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 48, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_gather %rows, %numbers -> %tile
    }
    nki.return %argument
  }
  func.return %b : tensor<500x32xf32>
}

// -----

func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  // expected-error @+1 {{dma_gather: vector_offset must be 48x1 int32 or uint32 in SBUF, not 48x1 float32}}
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xf32, "sbuf">
      %rows = nki.slice %x[0 for 500, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_gather %rows, %numbers -> %tile
    }
    nki.return %argument
  }
  func.return %b : tensor<500x32xf32>
}

// -----

func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  // expected-error @+1 {{dma_scatter: 48x16 float32 in SBUF is not a tile in SBUF of rows of 500x32}}
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 500, 0 for 32]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_scatter %tile, %numbers -> %rows
    }
    nki.return %argument
  }
  func.return %b : tensor<500x32xf32>
}

// -----

func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  // expected-error @+1 {{dma_gather: the rows that are numbered must be in HBM}}
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 500, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_gather %tile, %numbers -> %rows
    }
    nki.return %argument
  }
  func.return %b : tensor<500x32xf32>
}

// -----

func.func @main(%a: tensor<500x32xf32>) -> tensor<500x32xf32> {
  // expected-error @+1 {{dma_gather: the last operand must be dst itself}}
  %b = nki.kernel(%a) as ("x" %argument: memref<500x32xf32, "hbm">) : tensor<500x32xf32> {
    nki.stage {
      %x = nki.view %argument "x" : memref<500x32xf32, "hbm">
      %t = nki.alloc "t" : memref<48x16xf32, "sbuf">
      %i = nki.alloc "i" : memref<48x1xi32, "sbuf">
      %rows = nki.slice %x[0 for 500, 16 for 16]
      %tile = nki.slice %t[0 for 48, 0 for 16]
      %numbers = nki.slice %i[0 for 48, 0 for 1]
      nki.dma_gather %rows, %numbers, %numbers <keeps = true> -> %tile
    }
    nki.return %argument
  }
  func.return %b : tensor<500x32xf32>
}
