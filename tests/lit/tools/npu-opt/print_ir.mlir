// RUN: npu-opt %s -mlir-print-ir-after-all -mlir-timing -o /dev/null \
// RUN:   --pass-pipeline='builtin.module(set-target{name=sm8350}, func.func(set-target{name=sm8750}))' 2>&1 | filecheck %s

// CHECK: // -----// IR Dump After SetTarget (set-target) //----- //
// CHECK: name = "sm8350"
// CHECK: // -----// IR Dump After SetTarget (set-target) //----- //
// CHECK: name = "sm8750"
// CHECK: Execution time report
// CHECK: Parser
// CHECK: set-target
// CHECK: Total
module {}
