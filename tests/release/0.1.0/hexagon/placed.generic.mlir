"builtin.module"() ({
  "tile.kernel"() <{engine = "vector", sym_name = "cast_0"}> ({
  ^bb0(%0: tensor<1x8x8x16xf32>):
    %1 = "nn.cast"(%0) <{operator = #nn.operator<cast<to = f16>>}> : (tensor<1x8x8x16xf32>) -> tensor<1x8x8x16xf16>
    "tile.yield"(%1) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16]>}> : (tensor<1x8x8x16xf16>) -> ()
  }) : () -> ()
  "tile.kernel"() <{engine = "matrix", scratch = #tile.number<6144>, sym_name = "conv_1"}> ({
  ^bb0(%0: tensor<1x8x8x16xf16>, %1: tensor<8x8x3x3xf16>, %2: tensor<8x1x1xf32>):
    %3 = "nn.im2col"(%0) <{operator = #nn.operator<im2col<window = [3, 3], pads = [1, 1, 1, 1]>>}> : (tensor<1x8x8x16xf16>) -> tensor<1x1x72x128xf16>
    %4 = "nn.reshape"(%1) <{operator = #nn.operator<reshape<shape = [1, 8, 72]>>}> : (tensor<8x8x3x3xf16>) -> tensor<1x8x72xf16>
    %5 = "nn.reshape"(%2) <{operator = #nn.operator<reshape<shape = [1, 1, 8, 1]>>}> : (tensor<8x1x1xf32>) -> tensor<1x1x8x1xf32>
    %6 = "nn.matmul"(%4, %3, %5) <{operator = #nn.operator<matmul>}> : (tensor<1x8x72xf16>, tensor<1x1x72x128xf16>, tensor<1x1x8x1xf32>) -> tensor<1x1x8x128xf16>
    %7 = "nn.reshape"(%6) <{operator = #nn.operator<reshape<shape = [1, 8, 8, 16]>>}> : (tensor<1x1x8x128xf16>) -> tensor<1x8x8x16xf16>
    %8 = "nn.relu"(%7) <{operator = #nn.operator<relu>}> : (tensor<1x8x8x16xf16>) -> tensor<1x8x8x16xf16>
    "tile.yield"(%8) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16]>}> : (tensor<1x8x8x16xf16>) -> ()
  }) : () -> ()
  "tile.kernel"() <{engine = "vector", sym_name = "pool_2"}> ({
  ^bb0(%0: tensor<1x8x8x16xf16>):
    %1 = "nn.pool"(%0) <{operator = #nn.operator<pool<combine = max, window = [3, 3], strides = [1, 1], dilations = [1, 1], pads = [1, 1, 1, 1]>>}> : (tensor<1x8x8x16xf16>) -> tensor<1x8x8x16xf16>
    %2 = "nn.add"(%0, %1) <{operator = #nn.operator<add>}> : (tensor<1x8x8x16xf16>, tensor<1x8x8x16xf16>) -> tensor<1x8x8x16xf16>
    %3 = "nn.cast"(%2) <{operator = #nn.operator<cast<to = f32>>}> : (tensor<1x8x8x16xf16>) -> tensor<1x8x8x16xf32>
    "tile.yield"(%3) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16]>}> : (tensor<1x8x8x16xf32>) -> ()
  }) : () -> ()
  "func.func"() <{arg_attrs = [{nn.name = "x"}], function_type = (tensor<1x8x8x16xf32>) -> tensor<1x8x8x16xf32>, res_attrs = [{nn.name = "y"}], sym_name = "main"}> ({
  ^bb0(%0: tensor<1x8x8x16xf32>):
    %1 = "tile.output"() : () -> tensor<1x8x8x16xf32>
    %2 = "vtcm.alloc"() <{offset = #tile.number<0>}> : () -> !vtcm.buffer<1x8x8x16xf32>
    "vtcm.load"(%0, %2) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16], [0:1, 0:8, 0:8, 0:16]>, writes = #tile.number<1>}> : (tensor<1x8x8x16xf32>, !vtcm.buffer<1x8x8x16xf32>) -> ()
    %3 = "vtcm.alloc"() <{offset = #tile.number<8386560>}> : () -> !vtcm.buffer<1x8x8x16xf16> loc("conv0")
    "vtcm.apply"(%2, %3) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16], [0:1, 0:8, 0:8, 0:16]>, kernel = @cast_0, writes = #tile.number<1>}> : (!vtcm.buffer<1x8x8x16xf32>, !vtcm.buffer<1x8x8x16xf16>) -> () loc("conv0")
    %4 = "nn.constant"() <{value = #nn.data<cast<to = f16>(weight "8fddc5eb5e323590c8cb235fb1a41856" : tensor<8x8x3x3xf32>) : tensor<8x8x3x3xf16>>}> : () -> tensor<8x8x3x3xf16> loc("conv0")
    %5 = "nn.constant"() <{value = #nn.data<[0.09508056, -0.012917615, -0.15485822, -0.10600572, -0.12739083, -0.031643037, 0.12475848, 0.050574604] : tensor<8x1x1xf32>>}> : () -> tensor<8x1x1xf32> loc("conv0")
    %6 = "vtcm.alloc"() <{offset = #tile.number<8192>}> : () -> !vtcm.buffer<8x8x3x3xf16, crouton<rows = [1, 2, 3], cols = [0]>> loc("conv0")
    "vtcm.load"(%4, %6) <{boxes = #tile.boxes<[0:8, 0:8, 0:3, 0:3], [0:8, 0:8, 0:3, 0:3]>, writes = #tile.number<1>}> : (tensor<8x8x3x3xf16>, !vtcm.buffer<8x8x3x3xf16, crouton<rows = [1, 2, 3], cols = [0]>>) -> () loc("conv0")
    %7 = "vtcm.alloc"() <{offset = #tile.number<20480>}> : () -> !vtcm.buffer<8x1x1xf32> loc("conv0")
    "vtcm.load"(%5, %7) <{boxes = #tile.boxes<[0:8, 0:1, 0:1], [0:8, 0:1, 0:1]>, writes = #tile.number<1>}> : (tensor<8x1x1xf32>, !vtcm.buffer<8x1x1xf32>) -> () loc("conv0")
    %8 = "vtcm.alloc"() <{offset = #tile.number<0>}> : () -> !vtcm.buffer<1x8x8x16xf16, crouton<h = [2], w = [3], c = [1]>> loc("conv0")
    %9 = "vtcm.alloc"() <{offset = #tile.number<14336>}> : () -> !vtcm.buffer<6144xui8> loc("conv0")
    "vtcm.apply"(%3, %6, %7, %8, %9) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16], [0:8, 0:8, 0:3, 0:3], [0:8, 0:1, 0:1], [0:1, 0:8, 0:8, 0:16], [0:6144]>, kernel = @conv_1, writes = #tile.number<2>}> : (!vtcm.buffer<1x8x8x16xf16>, !vtcm.buffer<8x8x3x3xf16, crouton<rows = [1, 2, 3], cols = [0]>>, !vtcm.buffer<8x1x1xf32>, !vtcm.buffer<1x8x8x16xf16, crouton<h = [2], w = [3], c = [1]>>, !vtcm.buffer<6144xui8>) -> () loc("conv0")
    %10 = "vtcm.alloc"() <{offset = #tile.number<8384512>}> : () -> !vtcm.buffer<1x8x8x16xf32> loc("maxpool2")
    "vtcm.apply"(%8, %10) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16], [0:1, 0:8, 0:8, 0:16]>, kernel = @pool_2, writes = #tile.number<1>}> : (!vtcm.buffer<1x8x8x16xf16, crouton<h = [2], w = [3], c = [1]>>, !vtcm.buffer<1x8x8x16xf32>) -> () loc("maxpool2")
    "vtcm.store"(%10, %1) <{boxes = #tile.boxes<[0:1, 0:8, 0:8, 0:16], [0:1, 0:8, 0:8, 0:16]>, writes = #tile.number<1>}> : (!vtcm.buffer<1x8x8x16xf32>, tensor<1x8x8x16xf32>) -> () loc("maxpool2")
    "func.return"(%1) : (tensor<1x8x8x16xf32>) -> ()
  }) : () -> ()
}) {npu.compulsory_bytes = 9376 : i64, npu.format_version = 1 : i64, npu.macs = 73728 : i64, npu.patterns = {attention = 0 : i64, kv_cache = 0 : i64, moe = 0 : i64, rope = 0 : i64}, npu.placement = {bound = 0 : i64, filled_bytes = 0 : i64, gap = 0.000000e+00 : f64, moved_bytes = 0 : i64, moves = 0 : i64, objective = 0 : i64, reloaded_bytes = 0 : i64, sent_bytes = 0 : i64, spilled_bytes = 0 : i64}, npu.precision_changes = [{from = "f32", nodes = ["x"], reason = "the chip's matrix type", tensor = "input", to = "f16"}, {from = "f32", nodes = ["conv0"], reason = "the chip's matrix type", tensor = "weight", to = "f16"}, {from = "f32", nodes = ["conv0", "relu1", "maxpool2", "y"], reason = "the chip's matrix type", tensor = "activation", to = "f16"}], npu.precision_error = 3.100000e-04 : f64, npu.recomputed_macs = 0 : i64, npu.schedule = {peak_bytes = 24576 : i64, verdict = "SMALL"}, target.chip = #target.chip<name = "sm8650", family = "hexagon", arch = 75, cores = 1, vtcm_bytes = 8388608, reserved_bytes = 0, capacity_bytes = 8388608, instruction_boundary_bytes = 1048576, dma.max_length = 16777215, dma.max_rows = 65535, dma.max_row_bytes = 16777215, dma.max_stride = 16777215, speeds.call_ns = 101537, speeds.host_megabytes_per_s = 3537, speeds.step_ns = 2544, speeds.descriptor_ns = 100, speeds.clock_mhz = 1500, speeds.matrix_float_gmacs = 6000, speeds.matrix_integer_gmacs = 45455, speeds.vector_units = 4, speeds.vector_float_percent = 168, speeds.vector_integer_percent = 253, speeds.softmax_melements_per_s = 3519, speeds.vtcm_bytes_per_cycle = 2048, speeds.dram_channels = 4, speeds.dram_width_bits = 16, speeds.dram_megatransfers = 9600, speeds.dram_percent = 78, speeds.dram_weight_percent = 103, speeds.dram_cache_percent = 103, speeds.single_write_bytes_per_cycle = 64, speeds.multicast_bytes_per_cycle = 256, matrix_types = [f16, i8, i16, ui8, ui16], vector_types = [i1, f16, f32, i8, i16, i32, ui8, ui16, ui32]>} : () -> ()
