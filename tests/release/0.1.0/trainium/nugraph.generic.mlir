"builtin.module"() ({
  "func.func"() <{arg_attrs = [{nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}], function_type = (tensor<16x24xf32>) -> tensor<16x16xf32>, res_attrs = [{nn.name = "y"}], sym_name = "main"}> ({
  ^bb0(%0: tensor<16x24xf32>):
    %1 = "nn.constant"() <{value = #nn.data<weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32>>}> : () -> tensor<24x16xf32> loc("matmul0")
    %2 = "nugraph.graph"(%0, %1) <{matrix = f32}> ({
    ^bb0(%3: tensor<16x24xf32>, %4: tensor<24x16xf32>):
      %5 = "nn.matmul"(%3, %4) <{operator = #nn.operator<matmul>}> : (tensor<16x24xf32>, tensor<24x16xf32>) -> tensor<16x16xf32>
      %6 = "nn.relu"(%5) <{operator = #nn.operator<relu>}> : (tensor<16x16xf32>) -> tensor<16x16xf32>
      %7 = "nn.reduce"(%6) <{operator = #nn.operator<reduce<combine = max, axes = [1]>>}> : (tensor<16x16xf32>) -> tensor<16x1xf32>
      %8 = "nn.sub"(%6, %7) <{operator = #nn.operator<sub>}> : (tensor<16x16xf32>, tensor<16x1xf32>) -> tensor<16x16xf32>
      %9 = "nn.exp"(%8) <{operator = #nn.operator<exp>}> : (tensor<16x16xf32>) -> tensor<16x16xf32>
      %10 = "nn.reduce"(%9) <{operator = #nn.operator<reduce<combine = sum, axes = [1]>>}> : (tensor<16x16xf32>) -> tensor<16x1xf32>
      %11 = "nn.div"(%9, %10) <{operator = #nn.operator<div>}> : (tensor<16x16xf32>, tensor<16x1xf32>) -> tensor<16x16xf32>
      "nugraph.variant"(%11) <{steps = []}> : (tensor<16x16xf32>) -> ()
    }) : (tensor<16x24xf32>, tensor<24x16xf32>) -> tensor<16x16xf32> loc("matmul0")
    "func.return"(%2) : (tensor<16x16xf32>) -> ()
  }) : () -> ()
}) {npu.format_version = 1 : i64, npu.moves = {proved = 2 : i64, refuted = 21 : i64}, npu.patterns = {attention = 0 : i64, kv_cache = 0 : i64, moe = 0 : i64, rope = 0 : i64}, target.chip = #target.chip<name = "trn1", family = "trainium", generation = 2, sbuf_partition_bytes = 196608, reserved_partition_bytes = 16384, capacity_bytes = 23068672, psum_banks = 8, tensor_mhz = 2800, vector_mhz = 1120, scalar_mhz = 1400, gpsimd_mhz = 1400, dma_engine_bytes_per_ns = 17, dma_latency_ns = 1300, tensor_wake_ns = 81, tensor_drain_ns = 150, vector_wake_ns = 268, vector_drain_ns = 161, instructions = [activation, activation_reduce, dma_copy, memset, nc_matmul, nc_transpose, reciprocal, scalar_tensor_tensor, tensor_copy, tensor_reduce, tensor_scalar, tensor_tensor, tensor_tensor_scan], activations = [abs, copy, erf, exp, gelu, gelu_apprx_tanh, log, reciprocal, relu, rsqrt, sigmoid, sign, silu, sqrt, square, tanh]>} : () -> ()
