// Slices, a gather, integer conversions, and functions that take several of our ops.
#id = affine_map<(i, j) -> (i, j)>
func.func @main(%table: tensor<6x4xf32>, %x: tensor<4x4xf32>) -> tensor<7x4xf32> {
  %picks = arith.constant dense<[5, 0, 3]> : tensor<3xi32>
  %e = tensor.empty() : tensor<3x4xf32>
  %rows = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, #id], iterator_types = ["parallel", "parallel"]} ins(%picks : tensor<3xi32>) outs(%e : tensor<3x4xf32>) {
  ^bb0(%pick: i32, %out: f32):
    %row = arith.index_cast %pick : i32 to index
    %column = linalg.index 1 : index
    %element = tensor.extract %table[%row, %column] : tensor<6x4xf32>
    linalg.yield %element : f32
  } -> tensor<3x4xf32>
  %mangled = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, #id], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) {
  ^bb0(%a: f32, %b: f32):
    %ten = arith.constant 10.0 : f32
    %three = arith.constant 3 : i8
    %tenfold = arith.mulf %a, %ten : f32
    %whole = arith.fptosi %tenfold : f32 to i8
    %rest = arith.remsi %whole, %three : i8
    %unsigned = arith.uitofp %rest : i8 to f32
    %square = math.fma %b, %b, %ten : f32
    %root = math.rsqrt %square : f32
    %power = math.exp2 %root : f32
    %log = math.log2 %square : f32
    %differ = arith.cmpf one, %a, %b : f32
    %chosen = arith.select %differ, %power, %log : f32
    %sum = arith.addf %chosen, %unsigned : f32
    linalg.yield %sum : f32
  } -> tensor<4x4xf32>
  %corner = tensor.extract_slice %table[1, 0] [2, 2] [3, 2] : tensor<6x4xf32> to tensor<2x2xf32>
  %patched = tensor.insert_slice %corner into %mangled[1, 1] [2, 2] [1, 1] : tensor<2x2xf32> into tensor<4x4xf32>
  %all = tensor.concat dim(0) %rows, %patched : (tensor<3x4xf32>, tensor<4x4xf32>) -> tensor<7x4xf32>
  return %all : tensor<7x4xf32>
}
