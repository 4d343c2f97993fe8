// RUN: %roundtrip
// RUN: %generic-roundtrip

// A module carries its whole chip.

builtin.module attributes {target.chip = #target.chip<name = "two cores", family = "hexagon", arch = 75, cores = 2, vtcm_bytes = 8388608, reserved_bytes = 1048576, capacity_bytes = 2097152, instruction_boundary_bytes = 1048576, dma.max_length = 16777215, dma.max_rows = 65535, dma.max_row_bytes = 65535, dma.max_stride = 65535, matrix_types = [bf16, i8], vector_types = []>} {
// CHECK: builtin.module attributes {target.chip = #target.chip<name = "two cores", family = "hexagon", arch = 75, cores = 2, vtcm_bytes = 8388608, reserved_bytes = 1048576, capacity_bytes = 2097152, instruction_boundary_bytes = 1048576, dma.max_length = 16777215, dma.max_rows = 65535, dma.max_row_bytes = 65535, dma.max_stride = 65535, matrix_types = [bf16, i8], vector_types = []>} {
}
