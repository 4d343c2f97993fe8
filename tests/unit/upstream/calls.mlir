// Calls, a maximum with its unused index as torch-mlir writes it, and the less common scalar and named ops.
#id = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
func.func private @layer(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {
  %y = linalg.map ins(%x : tensor<4x6xf32>) outs(%x : tensor<4x6xf32>) (%a: f32, %out: f32) {
    %nine = arith.constant 9.0 : f32
    %step = arith.constant -4 : i32
    %three = arith.constant 3 : i32
    %large = arith.mulf %a, %nine : f32
    %whole = math.trunc %large : f32
    %i = arith.fptosi %whole : f32 to i32
    %floor = arith.floordivsi %i, %step : i32
    %rest = arith.remui %i, %three : i32
    %least = arith.minui %floor, %three : i32
    %j = arith.addi %least, %rest : i32
    %f = arith.sitofp %j : i32 to f32
    %size = math.absf %a : f32
    %log = math.log1p %size : f32
    %decimal = math.log10 %size : f32
    %grown = math.expm1 %decimal : f32
    %tangent = math.tan %log : f32
    %nearest = math.round %large : f32
    %0 = arith.addf %f, %grown : f32
    %1 = arith.addf %tangent, %nearest : f32
    %b = arith.addf %0, %1 : f32
    linalg.yield %b : f32
  }
  func.return %y : tensor<4x6xf32>
}
func.func @main(%x: tensor<4x6xf32>, %w: tensor<4x6xf32>, %k: tensor<4x3x4xf32>, %start: tensor<4xf32>) -> tensor<4x3xf32> {
  %a = func.call @layer(%x) : (tensor<4x6xf32>) -> tensor<4x6xf32>
  %b = func.call @layer(%w) : (tensor<4x6xf32>) -> tensor<4x6xf32>
  %c = linalg.elementwise kind=#linalg.elementwise_kind<sub> ins(%a, %b : tensor<4x6xf32>, tensor<4x6xf32>) outs(%x : tensor<4x6xf32>) -> tensor<4x6xf32>
  %none = arith.constant dense<0> : tensor<4xi64>
  %peak:2 = linalg.generic {indexing_maps = [#id, #row, #row], iterator_types = ["parallel", "reduction"]} ins(%c : tensor<4x6xf32>) outs(%start, %none : tensor<4xf32>, tensor<4xi64>) {
  ^bb0(%in: f32, %most: f32, %where: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %greater = arith.maximumf %in, %most : f32
    %better = arith.cmpf ogt, %in, %most : f32
    %place = arith.select %better, %here, %where : i64
    linalg.yield %greater, %place : f32, i64
  } -> (tensor<4xf32>, tensor<4xi64>)
  %square = tensor.empty() : tensor<4x4xf32>
  %rows = linalg.broadcast ins(%peak#0 : tensor<4xf32>) outs(%square : tensor<4x4xf32>) dimensions = [0]
  %zero = arith.constant dense<0.0> : tensor<4x3xf32>
  %products = linalg.batch_matvec ins(%k, %rows : tensor<4x3x4xf32>, tensor<4x4xf32>) outs(%zero : tensor<4x3xf32>) -> tensor<4x3xf32>
  %taps = arith.constant dense<[[1.0, -2.0, 0.5, 3.0]]> : tensor<1x4xf32>
  %y = linalg.conv_2d ins(%c, %taps : tensor<4x6xf32>, tensor<1x4xf32>) outs(%products : tensor<4x3xf32>) -> tensor<4x3xf32>
  func.return %y : tensor<4x3xf32>
}
