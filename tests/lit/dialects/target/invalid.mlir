// RUN: npu-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the chip lacks family, arch, cores}}
module attributes {target.chip = #target.chip<name = "sm8650">} {}

// -----

// expected-error @+1 {{has no figure 'core'; did you mean 'cores'?}}
module attributes {target.chip = #target.chip<core = 1>} {}

// -----

// expected-error @+1 {{arch is given twice}}
module attributes {target.chip = #target.chip<arch = 75, arch = 73>} {}

// -----

// expected-error @+1 {{is more than the 7 MiB (7340032 bytes) usable on two cores}}
module attributes {target.chip = #target.chip<name = "two cores", family = "hexagon", arch = 75, cores = 2, vtcm_bytes = 8388608, reserved_bytes = 1048576, capacity_bytes = 8388608, instruction_boundary_bytes = 1048576, dma.max_length = 16777215, dma.max_rows = 65535, dma.max_row_bytes = 65535, dma.max_stride = 65535, speeds.call_ns = 200000, speeds.host_megabytes_per_s = 4000, speeds.step_ns = 1000, speeds.descriptor_ns = 100, speeds.clock_mhz = 2100, speeds.matrix_float_gmacs = 9000, speeds.matrix_integer_gmacs = 27000, speeds.vector_units = 8, speeds.vector_float_percent = 50, speeds.vector_integer_percent = 50, speeds.softmax_melements_per_s = 3000, speeds.vtcm_bytes_per_cycle = 2048, speeds.dram_channels = 4, speeds.dram_width_bits = 16, speeds.dram_megatransfers = 10600, speeds.dram_percent = 78, speeds.dram_weight_percent = 100, speeds.dram_cache_percent = 100, speeds.single_write_bytes_per_cycle = 64, speeds.multicast_bytes_per_cycle = 256, matrix_types = [bf16, i8], vector_types = []>} {}

// -----

// expected-error @+1 {{cores must be a whole number from 1 to 64, not 0}}
module attributes {target.chip = #target.chip<name = "two cores", family = "hexagon", arch = 75, cores = 0, vtcm_bytes = 8388608, reserved_bytes = 1048576, capacity_bytes = 2097152, instruction_boundary_bytes = 1048576, dma.max_length = 16777215, dma.max_rows = 65535, dma.max_row_bytes = 65535, dma.max_stride = 65535, speeds.call_ns = 200000, speeds.host_megabytes_per_s = 4000, speeds.step_ns = 1000, speeds.descriptor_ns = 100, speeds.clock_mhz = 2100, speeds.matrix_float_gmacs = 9000, speeds.matrix_integer_gmacs = 27000, speeds.vector_units = 8, speeds.vector_float_percent = 50, speeds.vector_integer_percent = 50, speeds.softmax_melements_per_s = 3000, speeds.vtcm_bytes_per_cycle = 2048, speeds.dram_channels = 4, speeds.dram_width_bits = 16, speeds.dram_megatransfers = 10600, speeds.dram_percent = 78, speeds.dram_weight_percent = 100, speeds.dram_cache_percent = 100, speeds.single_write_bytes_per_cycle = 64, speeds.multicast_bytes_per_cycle = 256, matrix_types = [bf16, i8], vector_types = []>} {}

// -----

// expected-error @+1 {{unknown element type 'fp16'; did you mean 'f16'?}}
module attributes {target.chip = #target.chip<name = "two cores", family = "hexagon", arch = 75, cores = 2, vtcm_bytes = 8388608, reserved_bytes = 1048576, capacity_bytes = 2097152, instruction_boundary_bytes = 1048576, dma.max_length = 16777215, dma.max_rows = 65535, dma.max_row_bytes = 65535, dma.max_stride = 65535, speeds.call_ns = 200000, speeds.host_megabytes_per_s = 4000, speeds.step_ns = 1000, speeds.descriptor_ns = 100, speeds.clock_mhz = 2100, speeds.matrix_float_gmacs = 9000, speeds.matrix_integer_gmacs = 27000, speeds.vector_units = 8, speeds.vector_float_percent = 50, speeds.vector_integer_percent = 50, speeds.softmax_melements_per_s = 3000, speeds.vtcm_bytes_per_cycle = 2048, speeds.dram_channels = 4, speeds.dram_width_bits = 16, speeds.dram_megatransfers = 10600, speeds.dram_percent = 78, speeds.dram_weight_percent = 100, speeds.dram_cache_percent = 100, speeds.single_write_bytes_per_cycle = 64, speeds.multicast_bytes_per_cycle = 256, matrix_types = [fp16, i8], vector_types = []>} {}
