// Every layout of convolution and pooling, with padding and slices between them.
#image = affine_map<(n, h, w, c) -> (n, h, w, c)>
#channel = affine_map<(n, h, w, c) -> (c)>
func.func @main(%x: tensor<1x9x8x4xf32>, %hwcf: tensor<3x3x4x6xf32>, %hwcm: tensor<2x2x6x2xf32>, %fgchw: tensor<2x3x4x1x2xf32>, %bias: tensor<6xf32>) -> tensor<1x6x3xf32> {
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 2, 0] {
  ^bb0(%n: index, %h: index, %w: index, %c: index):
    tensor.yield %zero : f32
  } : tensor<1x9x8x4xf32> to tensor<1x11x11x4xf32>
  %e0 = tensor.empty() : tensor<1x5x7x6xf32>
  %start = linalg.broadcast ins(%bias : tensor<6xf32>) outs(%e0 : tensor<1x5x7x6xf32>) dimensions = [0, 1, 2]
  %conv = linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>} ins(%padded, %hwcf : tensor<1x11x11x4xf32>, tensor<3x3x4x6xf32>) outs(%start : tensor<1x5x7x6xf32>) -> tensor<1x5x7x6xf32>
  %leaky = linalg.generic {indexing_maps = [#image, #channel, #image], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%conv, %bias : tensor<1x5x7x6xf32>, tensor<6xf32>) outs(%e0 : tensor<1x5x7x6xf32>) {
  ^bb0(%a: f32, %slope: f32, %out: f32):
    %positive = arith.cmpf ugt, %a, %zero : f32
    %scaled = arith.mulf %a, %slope : f32
    %chosen = arith.select %positive, %a, %scaled : f32
    linalg.yield %chosen : f32
  } -> tensor<1x5x7x6xf32>
  %z1 = arith.constant dense<0.0> : tensor<1x4x6x6x2xf32>
  %depthwise = linalg.depthwise_conv_2d_nhwc_hwcm ins(%leaky, %hwcm : tensor<1x5x7x6xf32>, tensor<2x2x6x2xf32>) outs(%z1 : tensor<1x4x6x6x2xf32>) -> tensor<1x4x6x6x2xf32>
  %merged = tensor.collapse_shape %depthwise [[0], [1], [2], [3, 4]] : tensor<1x4x6x6x2xf32> into tensor<1x4x6x12xf32>
  %lowest = arith.constant dense<0xFF800000> : tensor<1x2x3x12xf32>
  %window = tensor.empty() : tensor<2x2xf32>
  %pooled = linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>} ins(%merged, %window : tensor<1x4x6x12xf32>, tensor<2x2xf32>) outs(%lowest : tensor<1x2x3x12xf32>) -> tensor<1x2x3x12xf32>
  %e2 = tensor.empty() : tensor<1x12x2x3xf32>
  %nchw = linalg.transpose ins(%pooled : tensor<1x2x3x12xf32>) outs(%e2 : tensor<1x12x2x3xf32>) permutation = [0, 3, 1, 2]
  %groups = tensor.expand_shape %nchw [[0], [1, 2], [3], [4]] output_shape [1, 3, 4, 2, 3] : tensor<1x12x2x3xf32> into tensor<1x3x4x2x3xf32>
  %z3 = arith.constant dense<0.0> : tensor<1x3x2x2x2xf32>
  %grouped = linalg.conv_2d_ngchw_fgchw ins(%groups, %fgchw : tensor<1x3x4x2x3xf32>, tensor<2x3x4x1x2xf32>) outs(%z3 : tensor<1x3x2x2x2xf32>) -> tensor<1x3x2x2x2xf32>
  %line = tensor.collapse_shape %grouped [[0], [1, 2], [3, 4]] : tensor<1x3x2x2x2xf32> into tensor<1x6x4xf32>
  %pair = tensor.empty() : tensor<2xf32>
  %z4 = arith.constant dense<1.0> : tensor<1x6x3xf32>
  %sums = linalg.pooling_ncw_sum ins(%line, %pair : tensor<1x6x4xf32>, tensor<2xf32>) outs(%z4 : tensor<1x6x3xf32>) -> tensor<1x6x3xf32>
  return %sums : tensor<1x6x3xf32>
}
