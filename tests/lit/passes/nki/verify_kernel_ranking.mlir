// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn1},verify-kernel'

func.func @main(%input: tensor<8x32xf32>) {
  // expected-error @+1 {{max8: takes rows of 8 to 16384, not 8x4}}
  %y = nki.kernel(%input) as ("x" %x: memref<8x32xf32, "hbm">) : tensor<8x32xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x32xf32, "sbuf">
      %row = nki.slice %t[0 for 8, 0 for 16]
      %eight = nki.slice %t[0 for 8, 16 for 8]
      %four = nki.slice %t[0 for 8, 24 for 4]
      %low = nn.constant 0.0 : tensor<f64>
      nki.max8 %four -> %eight
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x32xf32>) {
  // expected-error @+1 {{nc_find_index8: gives uint16 or uint32}}
  %y = nki.kernel(%input) as ("x" %x: memref<8x32xf32, "hbm">) : tensor<8x32xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x32xf32, "sbuf">
      %row = nki.slice %t[0 for 8, 0 for 16]
      %eight = nki.slice %t[0 for 8, 16 for 8]
      %four = nki.slice %t[0 for 8, 24 for 4]
      %low = nn.constant 0.0 : tensor<f64>
      nki.nc_find_index8 %row, %eight -> %eight
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x32xf32>) {
  // expected-error @+1 {{nc_match_replace8: 8x4 float32 in SBUF must be 8x8}}
  %y = nki.kernel(%input) as ("x" %x: memref<8x32xf32, "hbm">) : tensor<8x32xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x32xf32, "sbuf">
      %row = nki.slice %t[0 for 8, 0 for 16]
      %eight = nki.slice %t[0 for 8, 16 for 8]
      %four = nki.slice %t[0 for 8, 24 for 4]
      %low = nn.constant 0.0 : tensor<f64>
      nki.nc_match_replace8 %row, %four, %low -> %row
    }
    nki.return %x
  }
  return
}
