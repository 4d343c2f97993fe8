// Products, a causal mask made from loop indices, and reductions.
#bqk = affine_map<(b, q, k) -> (b, q, k)>
#bq = affine_map<(b, q, k) -> (b, q)>
func.func @main(%q: tensor<2x5x8xf32>, %k: tensor<7x2x8xf32>, %v: tensor<2x7x3xf32>, %w: tensor<3x4xf32>) -> tensor<5x4xf32> {
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %e = tensor.empty() : tensor<2x5x7xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<2x5x7xf32>) -> tensor<2x5x7xf32>
  %scores = linalg.generic {indexing_maps = [affine_map<(d, b, q, k) -> (b, q, d)>, affine_map<(d, b, q, k) -> (k, b, d)>, affine_map<(d, b, q, k) -> (b, q, k)>], iterator_types = ["reduction", "parallel", "parallel", "parallel"]} ins(%q, %k : tensor<2x5x8xf32>, tensor<7x2x8xf32>) outs(%z : tensor<2x5x7xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %product, %sum : f32
    linalg.yield %next : f32
  } -> tensor<2x5x7xf32>
  %masked = linalg.generic {indexing_maps = [#bqk, #bqk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%scores : tensor<2x5x7xf32>) outs(%e : tensor<2x5x7xf32>) {
  ^bb0(%score: f32, %out: f32):
    %row = linalg.index 1 : index
    %column = linalg.index 2 : index
    %seen = arith.cmpi ule, %column, %row : index
    %kept = arith.select %seen, %score, %lowest : f32
    linalg.yield %kept : f32
  } -> tensor<2x5x7xf32>
  %floor = arith.constant dense<0xFF800000> : tensor<2x5xf32>
  %peak = linalg.reduce { arith.maxnumf } ins(%masked : tensor<2x5x7xf32>) outs(%floor : tensor<2x5xf32>) dimensions = [2]
  %weights = linalg.generic {indexing_maps = [#bqk, #bq, #bqk], iterator_types = ["parallel", "parallel", "parallel"]} ins(%masked, %peak : tensor<2x5x7xf32>, tensor<2x5xf32>) outs(%e : tensor<2x5x7xf32>) {
  ^bb0(%score: f32, %most: f32, %out: f32):
    %shifted = arith.subf %score, %most : f32
    %weight = math.exp %shifted : f32
    linalg.yield %weight : f32
  } -> tensor<2x5x7xf32>
  %z1 = arith.constant dense<0.0> : tensor<2x5x3xf32>
  %mixed = linalg.batch_matmul ins(%weights, %v : tensor<2x5x7xf32>, tensor<2x7x3xf32>) outs(%z1 : tensor<2x5x3xf32>) -> tensor<2x5x3xf32>
  %z2 = arith.constant dense<0.5> : tensor<5x3xf32>
  %heads = linalg.reduce { arith.addf } ins(%mixed : tensor<2x5x3xf32>) outs(%z2 : tensor<5x3xf32>) dimensions = [0]
  %z3 = arith.constant dense<0.0> : tensor<5x4xf32>
  %result = linalg.matmul ins(%heads, %w : tensor<5x3xf32>, tensor<3x4xf32>) outs(%z3 : tensor<5x4xf32>) -> tensor<5x4xf32>
  return %result : tensor<5x4xf32>
}
