// RUN: %roundtrip
// RUN: %generic-roundtrip

// CHECK: nki.max8 %row -> %best
// CHECK: nki.nc_find_index8 %row, %best -> %places
// CHECK: nki.nc_match_replace8 %row, %best, %low -> %row
func.func @main(%input: tensor<4x32xf32>) -> tensor<4x32xf32> {
  %y = nki.kernel(%input) as ("x" %argument: memref<4x32xf32, "hbm">) : tensor<4x32xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<4x40xf32, "sbuf">
      %i = nki.alloc "i" : memref<4x8xui32, "sbuf">
      %row = nki.slice %t[0 for 4, 0 for 32]
      %best = nki.slice %t[0 for 4, 32 for 8]
      %places = nki.slice %i[0 for 4, 0 for 8]
      %low = nn.constant -9.0 : tensor<f64>
      nki.max8 %row -> %best
      nki.nc_find_index8 %row, %best -> %places
      nki.nc_match_replace8 %row, %best, %low -> %row
    }
    nki.return %argument
  }
  func.return %y : tensor<4x32xf32>
}
