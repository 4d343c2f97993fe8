// RUN: npu-opt %s --set-target='name=sm8350 vtcm=1500000' | filecheck %s
// RUN: not npu-opt %s --set-target='name=qcm6490 vtcm=4MiB' 2>&1 | filecheck %s --check-prefix=TOO-LARGE

// The budget is rounded down to whole blocks, and what else the module says is kept.
// CHECK: builtin.module attributes {
// CHECK-NEXT: note,
// CHECK-NEXT: npu.format_version = 2 : i64,
// CHECK-NEXT: target.chip = #target.chip<
// CHECK-NEXT: name = "sm8350",
// CHECK-SAME: vtcm_bytes = 4194304, reserved_bytes = 0,
// CHECK-NEXT: capacity_bytes = 1499136,
// CHECK: matrix_types = [i8, ui8]

// TOO-LARGE: error: the VTCM budget of 4 MiB (4194304 bytes) is more than the 2 MiB (2097152 bytes) usable on qcm6490
module attributes {note} {}
