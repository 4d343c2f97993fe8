builtin.module attributes {npu.format_version = 1 : i64, npu.moves = {proved = 5 : i64, refuted = 57 : i64}, npu.patterns = {attention = 0 : i64, kv_cache = 0 : i64, moe = 0 : i64, rope = 0 : i64}, target.chip = #target.chip<name = "trn1", family = "trainium", generation = 2, sbuf_partition_bytes = 196608, reserved_partition_bytes = 16384, capacity_bytes = 23068672, psum_banks = 8, tensor_mhz = 2800, vector_mhz = 1120, scalar_mhz = 1400, gpsimd_mhz = 1400, dma_engine_bytes_per_ns = 17, dma_latency_ns = 1300, tensor_wake_ns = 81, tensor_drain_ns = 150, vector_wake_ns = 268, vector_drain_ns = 161, instructions = [activation, activation_reduce, dma_copy, memset, nc_matmul, nc_transpose, reciprocal, scalar_tensor_tensor, tensor_copy, tensor_reduce, tensor_scalar, tensor_tensor, tensor_tensor_scan], activations = [abs, copy, erf, exp, gelu, gelu_apprx_tanh, log, reciprocal, relu, rsqrt, sigmoid, sign, silu, sqrt, square, tanh]>} {
  func.func @main(%0: tensor<16x24xf32> {nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}) -> (tensor<16x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32> loc("matmul0")
    %2 = nugraph.graph(%0, %1) -> (tensor<16x16xf32>) matrix f32 {
    ^bb0(%3: tensor<16x24xf32>, %4: tensor<24x16xf32>):
      %5 = nki.dma_copy %3 : tensor<16x24xf32>
      %6 = nki.nc_transpose %5 : tensor<24x16xf32>
      %7 = nki.dma_copy %4 : tensor<24x16xf32>
      %8 = nki.nc_matmul %6, %7 : tensor<16x16xf32>
      %9 = nn.constant 1.0 : tensor<f32>
      %10 = nn.constant 0.0 : tensor<f32>
      %11 = nki.activation %8, %9, %10 <op = relu> : tensor<16x16xf32>
      %12 = nki.tensor_reduce %11 <op = maximum> : tensor<16x1xf32>
      %13 = nn.constant -1.0 : tensor<f32>
      %14 = nki.activation %12, %13, %10 <op = copy> : tensor<16x1xf32>
      %15 = nki.tensor_scalar %11, %14 <op0 = add> : tensor<16x16xf32>
      %16 = nki.activation %15, %9, %10 <op = exp> : tensor<16x16xf32>
      %17 = nki.activation_reduce %15, %9, %10 <op = exp> : tensor<16x1xf32>
      %18 = nki.reciprocal %17 : tensor<16x1xf32>
      %19 = nki.activation %16, %18, %10 <op = copy> : tensor<16x16xf32>
      nugraph.variant %19 by ["activation + tensor_reduce = activation_reduce(exp)"]
      %20 = nugraph.spill %8 : tensor<16x16xf32>
      %21 = nki.activation %20, %9, %10 <op = relu> : tensor<16x16xf32>
      %22 = nugraph.spill %21 : tensor<16x16xf32>
      %23 = nki.tensor_reduce %22 <op = maximum> : tensor<16x1xf32>
      %24 = nugraph.spill %23 : tensor<16x1xf32>
      %25 = nki.activation %24, %13, %10 <op = copy> : tensor<16x1xf32>
      %26 = nugraph.spill %25 : tensor<16x1xf32>
      %27 = nki.tensor_scalar %22, %26 <op0 = add> : tensor<16x16xf32>
      %28 = nugraph.spill %27 : tensor<16x16xf32>
      %29 = nki.activation %28, %9, %10 <op = exp> : tensor<16x16xf32>
      %30 = nugraph.spill %29 : tensor<16x16xf32>
      %31 = nki.activation_reduce %28, %9, %10 <op = exp> : tensor<16x1xf32>
      %32 = nugraph.spill %31 : tensor<16x1xf32>
      %33 = nki.reciprocal %32 : tensor<16x1xf32>
      %34 = nugraph.spill %33 : tensor<16x1xf32>
      %35 = nki.activation %30, %34, %10 <op = copy> : tensor<16x16xf32>
      %36 = nugraph.spill %35 : tensor<16x16xf32>
      nugraph.variant %36 by ["activation + tensor_reduce = activation_reduce(exp)", "no fusion"]
    } loc("matmul0")
    func.return %2 : tensor<16x16xf32>
  }
}
