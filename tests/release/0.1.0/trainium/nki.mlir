builtin.module attributes {npu.candidates = [{busy_s = {dma = 9.387320e-07 : f64, gpsimd = 0.000000e+00 : f64, scalar = 2.742860e-07 : f64, tensor = 4.000000e-08 : f64, vector = 1.714290e-07 : f64}, id = "57b8b0040b58", instructions = 13 : i64, modelled_s = 7.918450e-06 : f64, rewrites = ["activation + tensor_reduce = activation_reduce(exp)"]}, {busy_s = {dma = 9.387320e-07 : f64, gpsimd = 0.000000e+00 : f64, scalar = 2.285710e-07 : f64, tensor = 4.000000e-08 : f64, vector = 2.285710e-07 : f64}, id = "b4dc34d3be26", instructions = 13 : i64, modelled_s = 7.929870e-06 : f64, rewrites = ["activation + tensor_reduce = activation_reduce(exp)"]}, {busy_s = {dma = 6.258210e-06 : f64, gpsimd = 0.000000e+00 : f64, scalar = 2.742860e-07 : f64, tensor = 4.000000e-08 : f64, vector = 2.285710e-07 : f64}, id = "7dca7a4b5478", instructions = 32 : i64, modelled_s = 3.204020e-05 : f64, rewrites = ["activation + tensor_reduce = activation_reduce(exp)", "no fusion"]}, {busy_s = {dma = 6.258210e-06 : f64, gpsimd = 0.000000e+00 : f64, scalar = 2.285710e-07 : f64, tensor = 4.000000e-08 : f64, vector = 2.857140e-07 : f64}, id = "992d5d36185b", instructions = 32 : i64, modelled_s = 3.205160e-05 : f64, rewrites = ["activation + tensor_reduce = activation_reduce(exp)", "no fusion"]}], npu.format_version = 1 : i64, npu.moves = {proved = 5 : i64, refuted = 57 : i64}, npu.nests = ["matmul0"], npu.patterns = {attention = 0 : i64, kv_cache = 0 : i64, moe = 0 : i64, rope = 0 : i64}, npu.search = {bounds_s = {dma = 1.505880e-08 : f64, elementwise = 4.067460e-09 : f64, tensor = 5.357140e-10 : f64}, compulsory_bytes = 4096 : i64, macs = 6144 : i64, timed = 13 : i64, tried = 157 : i64, variants = 2 : i64}, target.chip = #target.chip<name = "trn1", family = "trainium", generation = 2, sbuf_partition_bytes = 196608, reserved_partition_bytes = 16384, capacity_bytes = 23068672, psum_banks = 8, tensor_mhz = 2800, vector_mhz = 1120, scalar_mhz = 1400, gpsimd_mhz = 1400, dma_engine_bytes_per_ns = 17, dma_latency_ns = 1300, tensor_wake_ns = 81, tensor_drain_ns = 150, vector_wake_ns = 268, vector_drain_ns = 161, instructions = [activation, activation_reduce, dma_copy, memset, nc_matmul, nc_transpose, reciprocal, scalar_tensor_tensor, tensor_copy, tensor_reduce, tensor_scalar, tensor_tensor, tensor_tensor_scan], activations = [abs, copy, erf, exp, gelu, gelu_apprx_tanh, log, reciprocal, relu, rsqrt, sigmoid, sign, silu, sqrt, square, tanh]>} {
  func.func @main(%0: tensor<16x24xf32> {nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}) -> (tensor<16x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32> loc("matmul0")
    %2 = nki.kernel(%0, %1) {
      argument x : 16x24xf32
      argument weight : 24x16xf32
      hbm y : 16x16xf32
      stage (weight = weight : 24x16xf32, x = x : 16x24xf32, y = y : 16x16xf32) {
        sbuf copy_out : 16x16xf32
        sbuf reciprocal_out : 16x1xf32
        sbuf sums : 16x1xf32
        sbuf exp_out : 16x16xf32
        sbuf add_out : 16x16xf32
        sbuf copy_out2 : 16x1xf32
        sbuf maximum_out : 16x1xf32
        sbuf relu_out : 16x16xf32
        sbuf turned : 128x128xf32
        sbuf x_tile : 16x24xf32
        psum turning : 128x2x512xf32
        sbuf weight_block : 24x16xf32
        psum banks : 16x512xf32
        dma_copy weight_block[0 for 24, 0 for 16] = weight[0 for 24, 0 for 16]
        dma_copy x_tile[0 for 16, 0 for 24] = x[0 for 16, 0 for 24]
        nc_transpose turning[0 for 24, 0, 0 for 16] = x_tile[0 for 16, 0 for 24]
        activation<op = copy> turned[0 for 24, 0 for 16] = turning[0 for 24, 0, 0 for 16], 1.0, 0.0
        nc_matmul banks[0 for 16, 0 for 16] = turned[0 for 24, 0 for 16], weight_block[0 for 24, 0 for 16]
        activation<op = relu> relu_out[0 for 16, 0 for 16] = banks[0 for 16, 0 for 16], 1.0, 0.0
        tensor_reduce<op = maximum> maximum_out[0 for 16, 0 for 1] = relu_out[0 for 16, 0 for 16]
        activation<op = copy> copy_out2[0 for 16, 0 for 1] = maximum_out[0 for 16, 0 for 1], -1.0, 0.0
        tensor_scalar<op0 = add> add_out[0 for 16, 0 for 16] = relu_out[0 for 16, 0 for 16], copy_out2[0 for 16, 0 for 1]
        activation<op = exp> exp_out[0 for 16, 0 for 16] = add_out[0 for 16, 0 for 16], 1.0, 0.0 sums sums[0 for 16, 0 for 1]
        reciprocal reciprocal_out[0 for 16, 0 for 1] = sums[0 for 16, 0 for 1]
        activation<op = copy> copy_out[0 for 16, 0 for 16] = exp_out[0 for 16, 0 for 16], reciprocal_out[0 for 16, 0 for 1], 0.0
        dma_copy y[0 for 16, 0 for 16] = copy_out[0 for 16, 0 for 16]
      }
      results [y]
    }
    func.return %2 : tensor<16x16xf32>
  }
  func.func @rival1(%0: tensor<16x24xf32> {nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}) -> (tensor<16x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32> loc("matmul0")
    %2 = nki.kernel(%0, %1) {
      argument x : 16x24xf32
      argument weight : 24x16xf32
      hbm y : 16x16xf32
      stage (weight = weight : 24x16xf32, x = x : 16x24xf32, y = y : 16x16xf32) {
        sbuf copy_out : 16x16xf32
        sbuf reciprocal_out : 16x1xf32
        sbuf sums : 16x1xf32
        sbuf exp_out : 16x16xf32
        sbuf add_out : 16x16xf32
        sbuf copy_out2 : 16x1xf32
        sbuf maximum_out : 16x1xf32
        sbuf relu_out : 16x16xf32
        sbuf turned : 128x128xf32
        sbuf x_tile : 16x24xf32
        psum turning : 128x2x512xf32
        sbuf weight_block : 24x16xf32
        psum banks : 16x512xf32
        dma_copy weight_block[0 for 24, 0 for 16] = weight[0 for 24, 0 for 16]
        dma_copy x_tile[0 for 16, 0 for 24] = x[0 for 16, 0 for 24]
        nc_transpose turning[0 for 24, 0, 0 for 16] = x_tile[0 for 16, 0 for 24]
        tensor_copy turned[0 for 24, 0 for 16] = turning[0 for 24, 0, 0 for 16]
        nc_matmul banks[0 for 16, 0 for 16] = turned[0 for 24, 0 for 16], weight_block[0 for 24, 0 for 16]
        activation<op = relu> relu_out[0 for 16, 0 for 16] = banks[0 for 16, 0 for 16], 1.0, 0.0
        tensor_reduce<op = maximum> maximum_out[0 for 16, 0 for 1] = relu_out[0 for 16, 0 for 16]
        activation<op = copy> copy_out2[0 for 16, 0 for 1] = maximum_out[0 for 16, 0 for 1], -1.0, 0.0
        tensor_scalar<op0 = add> add_out[0 for 16, 0 for 16] = relu_out[0 for 16, 0 for 16], copy_out2[0 for 16, 0 for 1]
        activation<op = exp> exp_out[0 for 16, 0 for 16] = add_out[0 for 16, 0 for 16], 1.0, 0.0 sums sums[0 for 16, 0 for 1]
        reciprocal reciprocal_out[0 for 16, 0 for 1] = sums[0 for 16, 0 for 1]
        activation<op = copy> copy_out[0 for 16, 0 for 16] = exp_out[0 for 16, 0 for 16], reciprocal_out[0 for 16, 0 for 1], 0.0
        dma_copy y[0 for 16, 0 for 16] = copy_out[0 for 16, 0 for 16]
      }
      results [y]
    }
    func.return %2 : tensor<16x16xf32>
  }
  func.func @rival2(%0: tensor<16x24xf32> {nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}) -> (tensor<16x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32> loc("matmul0")
    %2 = nki.kernel(%0, %1) {
      argument x : 16x24xf32
      argument weight : 24x16xf32
      hbm y : 16x16xf32
      hbm spill : 16x16xf32
      hbm spill2 : 16x16xf32
      hbm spill3 : 16x1xf32
      hbm spill4 : 16x1xf32
      hbm spill5 : 16x16xf32
      hbm spill6 : 16x16xf32
      hbm spill7 : 16x1xf32
      hbm spill8 : 16x1xf32
      stage (weight = weight : 24x16xf32, x = x : 16x24xf32, spill = spill : 16x16xf32) {
        sbuf product : 16x16xf32
        sbuf turned : 128x128xf32
        sbuf x_tile : 16x24xf32
        psum turning : 128x2x512xf32
        sbuf weight_block : 24x16xf32
        psum banks : 16x512xf32
        dma_copy weight_block[0 for 24, 0 for 16] = weight[0 for 24, 0 for 16]
        dma_copy x_tile[0 for 16, 0 for 24] = x[0 for 16, 0 for 24]
        nc_transpose turning[0 for 24, 0, 0 for 16] = x_tile[0 for 16, 0 for 24]
        activation<op = copy> turned[0 for 24, 0 for 16] = turning[0 for 24, 0, 0 for 16], 1.0, 0.0
        nc_matmul banks[0 for 16, 0 for 16] = turned[0 for 24, 0 for 16], weight_block[0 for 24, 0 for 16]
        activation<op = copy> product[0 for 16, 0 for 16] = banks[0 for 16, 0 for 16], 1.0, 0.0
        dma_copy spill[0 for 16, 0 for 16] = product[0 for 16, 0 for 16]
      }
      stage (spill = spill : 16x16xf32, spill2 = spill2 : 16x16xf32) {
        sbuf relu_out : 16x16xf32
        sbuf spill_tile : 16x16xf32
        dma_copy spill_tile[0 for 16, 0 for 16] = spill[0 for 16, 0 for 16]
        activation<op = relu> relu_out[0 for 16, 0 for 16] = spill_tile[0 for 16, 0 for 16], 1.0, 0.0
        dma_copy spill2[0 for 16, 0 for 16] = relu_out[0 for 16, 0 for 16]
      }
      stage (spill2 = spill2 : 16x16xf32, spill3 = spill3 : 16x1xf32) {
        sbuf maximum_out : 16x1xf32
        sbuf spill2_tile : 16x16xf32
        dma_copy spill2_tile[0 for 16, 0 for 16] = spill2[0 for 16, 0 for 16]
        tensor_reduce<op = maximum> maximum_out[0 for 16, 0 for 1] = spill2_tile[0 for 16, 0 for 16]
        dma_copy spill3[0 for 16, 0 for 1] = maximum_out[0 for 16, 0 for 1]
      }
      stage (spill3 = spill3 : 16x1xf32, spill4 = spill4 : 16x1xf32) {
        sbuf copy_out : 16x1xf32
        sbuf spill3_tile : 16x1xf32
        dma_copy spill3_tile[0 for 16, 0 for 1] = spill3[0 for 16, 0 for 1]
        activation<op = copy> copy_out[0 for 16, 0 for 1] = spill3_tile[0 for 16, 0 for 1], -1.0, 0.0
        dma_copy spill4[0 for 16, 0 for 1] = copy_out[0 for 16, 0 for 1]
      }
      stage (spill4 = spill4 : 16x1xf32, spill2 = spill2 : 16x16xf32, spill5 = spill5 : 16x16xf32) {
        sbuf add_out : 16x16xf32
        sbuf spill4_tile : 16x1xf32
        sbuf spill2_tile : 16x16xf32
        dma_copy spill4_tile[0 for 16, 0 for 1] = spill4[0 for 16, 0 for 1]
        dma_copy spill2_tile[0 for 16, 0 for 16] = spill2[0 for 16, 0 for 16]
        tensor_scalar<op0 = add> add_out[0 for 16, 0 for 16] = spill2_tile[0 for 16, 0 for 16], spill4_tile[0 for 16, 0 for 1]
        dma_copy spill5[0 for 16, 0 for 16] = add_out[0 for 16, 0 for 16]
      }
      stage (spill5 = spill5 : 16x16xf32, spill6 = spill6 : 16x16xf32, spill7 = spill7 : 16x1xf32) {
        sbuf exp_out : 16x16xf32
        sbuf spill5_tile : 16x16xf32
        sbuf sums : 16x1xf32
        dma_copy spill5_tile[0 for 16, 0 for 16] = spill5[0 for 16, 0 for 16]
        activation<op = exp> exp_out[0 for 16, 0 for 16] = spill5_tile[0 for 16, 0 for 16], 1.0, 0.0
        dma_copy spill6[0 for 16, 0 for 16] = exp_out[0 for 16, 0 for 16]
        tensor_reduce<op = add> sums[0 for 16, 0 for 1] = exp_out[0 for 16, 0 for 16]
        dma_copy spill7[0 for 16, 0 for 1] = sums[0 for 16, 0 for 1]
      }
      stage (spill7 = spill7 : 16x1xf32, spill8 = spill8 : 16x1xf32) {
        sbuf reciprocal_out : 16x1xf32
        sbuf spill7_tile : 16x1xf32
        dma_copy spill7_tile[0 for 16, 0 for 1] = spill7[0 for 16, 0 for 1]
        reciprocal reciprocal_out[0 for 16, 0 for 1] = spill7_tile[0 for 16, 0 for 1]
        dma_copy spill8[0 for 16, 0 for 1] = reciprocal_out[0 for 16, 0 for 1]
      }
      stage (spill8 = spill8 : 16x1xf32, spill6 = spill6 : 16x16xf32, y = y : 16x16xf32) {
        sbuf copy_out : 16x16xf32
        sbuf spill8_tile : 16x1xf32
        sbuf spill6_tile : 16x16xf32
        dma_copy spill8_tile[0 for 16, 0 for 1] = spill8[0 for 16, 0 for 1]
        dma_copy spill6_tile[0 for 16, 0 for 16] = spill6[0 for 16, 0 for 16]
        activation<op = copy> copy_out[0 for 16, 0 for 16] = spill6_tile[0 for 16, 0 for 16], spill8_tile[0 for 16, 0 for 1], 0.0
        dma_copy y[0 for 16, 0 for 16] = copy_out[0 for 16, 0 for 16]
      }
      results [y]
    }
    func.return %2 : tensor<16x16xf32>
  }
  func.func @rival3(%0: tensor<16x24xf32> {nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}) -> (tensor<16x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32> loc("matmul0")
    %2 = nki.kernel(%0, %1) {
      argument x : 16x24xf32
      argument weight : 24x16xf32
      hbm y : 16x16xf32
      hbm spill : 16x16xf32
      hbm spill2 : 16x16xf32
      hbm spill3 : 16x1xf32
      hbm spill4 : 16x1xf32
      hbm spill5 : 16x16xf32
      hbm spill6 : 16x16xf32
      hbm spill7 : 16x1xf32
      hbm spill8 : 16x1xf32
      stage (weight = weight : 24x16xf32, x = x : 16x24xf32, spill = spill : 16x16xf32) {
        sbuf product : 16x16xf32
        sbuf turned : 128x128xf32
        sbuf x_tile : 16x24xf32
        psum turning : 128x2x512xf32
        sbuf weight_block : 24x16xf32
        psum banks : 16x512xf32
        dma_copy weight_block[0 for 24, 0 for 16] = weight[0 for 24, 0 for 16]
        dma_copy x_tile[0 for 16, 0 for 24] = x[0 for 16, 0 for 24]
        nc_transpose turning[0 for 24, 0, 0 for 16] = x_tile[0 for 16, 0 for 24]
        tensor_copy turned[0 for 24, 0 for 16] = turning[0 for 24, 0, 0 for 16]
        nc_matmul banks[0 for 16, 0 for 16] = turned[0 for 24, 0 for 16], weight_block[0 for 24, 0 for 16]
        activation<op = copy> product[0 for 16, 0 for 16] = banks[0 for 16, 0 for 16], 1.0, 0.0
        dma_copy spill[0 for 16, 0 for 16] = product[0 for 16, 0 for 16]
      }
      stage (spill = spill : 16x16xf32, spill2 = spill2 : 16x16xf32) {
        sbuf relu_out : 16x16xf32
        sbuf spill_tile : 16x16xf32
        dma_copy spill_tile[0 for 16, 0 for 16] = spill[0 for 16, 0 for 16]
        activation<op = relu> relu_out[0 for 16, 0 for 16] = spill_tile[0 for 16, 0 for 16], 1.0, 0.0
        dma_copy spill2[0 for 16, 0 for 16] = relu_out[0 for 16, 0 for 16]
      }
      stage (spill2 = spill2 : 16x16xf32, spill3 = spill3 : 16x1xf32) {
        sbuf maximum_out : 16x1xf32
        sbuf spill2_tile : 16x16xf32
        dma_copy spill2_tile[0 for 16, 0 for 16] = spill2[0 for 16, 0 for 16]
        tensor_reduce<op = maximum> maximum_out[0 for 16, 0 for 1] = spill2_tile[0 for 16, 0 for 16]
        dma_copy spill3[0 for 16, 0 for 1] = maximum_out[0 for 16, 0 for 1]
      }
      stage (spill3 = spill3 : 16x1xf32, spill4 = spill4 : 16x1xf32) {
        sbuf copy_out : 16x1xf32
        sbuf spill3_tile : 16x1xf32
        dma_copy spill3_tile[0 for 16, 0 for 1] = spill3[0 for 16, 0 for 1]
        activation<op = copy> copy_out[0 for 16, 0 for 1] = spill3_tile[0 for 16, 0 for 1], -1.0, 0.0
        dma_copy spill4[0 for 16, 0 for 1] = copy_out[0 for 16, 0 for 1]
      }
      stage (spill4 = spill4 : 16x1xf32, spill2 = spill2 : 16x16xf32, spill5 = spill5 : 16x16xf32) {
        sbuf add_out : 16x16xf32
        sbuf spill4_tile : 16x1xf32
        sbuf spill2_tile : 16x16xf32
        dma_copy spill4_tile[0 for 16, 0 for 1] = spill4[0 for 16, 0 for 1]
        dma_copy spill2_tile[0 for 16, 0 for 16] = spill2[0 for 16, 0 for 16]
        tensor_scalar<op0 = add> add_out[0 for 16, 0 for 16] = spill2_tile[0 for 16, 0 for 16], spill4_tile[0 for 16, 0 for 1]
        dma_copy spill5[0 for 16, 0 for 16] = add_out[0 for 16, 0 for 16]
      }
      stage (spill5 = spill5 : 16x16xf32, spill6 = spill6 : 16x16xf32, spill7 = spill7 : 16x1xf32) {
        sbuf exp_out : 16x16xf32
        sbuf spill5_tile : 16x16xf32
        sbuf sums : 16x1xf32
        dma_copy spill5_tile[0 for 16, 0 for 16] = spill5[0 for 16, 0 for 16]
        activation<op = exp> exp_out[0 for 16, 0 for 16] = spill5_tile[0 for 16, 0 for 16], 1.0, 0.0
        dma_copy spill6[0 for 16, 0 for 16] = exp_out[0 for 16, 0 for 16]
        tensor_reduce<op = add> sums[0 for 16, 0 for 1] = exp_out[0 for 16, 0 for 16]
        dma_copy spill7[0 for 16, 0 for 1] = sums[0 for 16, 0 for 1]
      }
      stage (spill7 = spill7 : 16x1xf32, spill8 = spill8 : 16x1xf32) {
        sbuf reciprocal_out : 16x1xf32
        sbuf spill7_tile : 16x1xf32
        dma_copy spill7_tile[0 for 16, 0 for 1] = spill7[0 for 16, 0 for 1]
        reciprocal reciprocal_out[0 for 16, 0 for 1] = spill7_tile[0 for 16, 0 for 1]
        dma_copy spill8[0 for 16, 0 for 1] = reciprocal_out[0 for 16, 0 for 1]
      }
      stage (spill8 = spill8 : 16x1xf32, spill6 = spill6 : 16x16xf32, y = y : 16x16xf32) {
        sbuf copy_out : 16x16xf32
        sbuf spill8_tile : 16x1xf32
        sbuf spill6_tile : 16x16xf32
        dma_copy spill8_tile[0 for 16, 0 for 1] = spill8[0 for 16, 0 for 1]
        dma_copy spill6_tile[0 for 16, 0 for 16] = spill6[0 for 16, 0 for 16]
        activation<op = copy> copy_out[0 for 16, 0 for 16] = spill6_tile[0 for 16, 0 for 16], spill8_tile[0 for 16, 0 for 1], 0.0
        dma_copy y[0 for 16, 0 for 16] = copy_out[0 for 16, 0 for 16]
      }
      results [y]
    }
    func.return %2 : tensor<16x16xf32>
  }
}
