#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// A loop over rows, a branch, an argmax whose index places a row, a strided insertion and a generic pool.
func.func @main(%x: tensor<4x6xf32>, %cache: tensor<6x6xf32>) -> tensor<6x6xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant dense<0xFF800000> : tensor<4xf32>
  %first = arith.constant dense<0> : tensor<4xi64>
  %best:2 = linalg.generic {indexing_maps = [#each, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x6xf32>) outs(%lowest, %first : tensor<4xf32>, tensor<4xi64>) {
  ^bb0(%term: f32, %value: f32, %place: i64):
    %j = linalg.index 1 : index
    %position = arith.index_cast %j : index to i64
    %wins = arith.cmpf ogt, %term, %value : f32
    %new_value = arith.select %wins, %term, %value : f32
    %new_place = arith.select %wins, %position, %place : i64
    linalg.yield %new_value, %new_place : f32, i64
  } -> (tensor<4xf32>, tensor<4xi64>)
  %written = scf.for %i = %c0 to %c4 step %c1 iter_args(%state = %cache) -> tensor<6x6xf32> {
    %place = tensor.extract %best#1[%i] : tensor<4xi64>
    %at = arith.index_cast %place : i64 to index
    %new = tensor.extract_slice %x[%i, 0] [1, 6] [1, 1] : tensor<4x6xf32> to tensor<6xf32>
    %old = tensor.extract_slice %state[%at, 0] [1, 6] [1, 1] : tensor<6x6xf32> to tensor<6xf32>
    %corner = tensor.extract %x[%i, %c0] : tensor<4x6xf32>
    %is_positive = arith.cmpf ogt, %corner, %zero : f32
    %mixed = scf.if %is_positive -> tensor<6xf32> {
      %sum = arith.addf %new, %old : tensor<6xf32>
      scf.yield %sum : tensor<6xf32>
    } else {
      %product = arith.mulf %new, %old : tensor<6xf32>
      scf.yield %product : tensor<6xf32>
    }
    %next = tensor.insert_slice %mixed into %state[%at, 0] [1, 6] [1, 1] : tensor<6xf32> into tensor<6x6xf32>
    scf.yield %next : tensor<6x6xf32>
  }
  %window = tensor.empty() : tensor<2x2xf32>
  %start = arith.constant dense<0xFF800000> : tensor<2x3xf32>
  %pooled = linalg.generic {
      indexing_maps = [affine_map<(i, j, u, v) -> (i * 2 + u, j * 2 + v)>, affine_map<(i, j, u, v) -> (u, v)>, affine_map<(i, j, u, v) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %window : tensor<4x6xf32>, tensor<2x2xf32>) outs(%start : tensor<2x3xf32>) {
  ^bb0(%term: f32, %unused: f32, %peak: f32):
    %higher = arith.maximumf %peak, %term : f32
    linalg.yield %higher : f32
  } -> tensor<2x3xf32>
  %halves = arith.constant dense<0.5> : tensor<6x6xf32>
  %spread = tensor.insert_slice %pooled into %halves[2, 1] [2, 3] [3, 2] : tensor<2x3xf32> into tensor<6x6xf32>
  %woven = tensor.insert_slice %pooled into %written[0, 0] [2, 3] [2, 2] : tensor<2x3xf32> into tensor<6x6xf32>
  %y = arith.addf %spread, %woven : tensor<6x6xf32>
  return %y : tensor<6x6xf32>
}
