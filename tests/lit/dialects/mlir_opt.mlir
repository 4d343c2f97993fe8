// MLIR's own tool reads our generic form, and we read what it prints, location aliases included.
// REQUIRES: mlir-opt

// RUN: cat %S/nn/elementwise.mlir %s %S/nn/movement.mlir %s %S/nn/reductions.mlir %s %S/nn/composites.mlir %s > %t.mlir
// RUN: cat %S/nn/constants.mlir %s %S/tile/ops.mlir %s %S/vtcm/ops.mlir %s %S/target/chip.mlir >> %t.mlir
// RUN: npu-opt %t.mlir --split-input-file --mlir-print-op-generic --mlir-print-debuginfo | %mlir-opt \
// RUN:   | npu-opt --split-input-file --mlir-print-debuginfo | filecheck %s

// CHECK: nn.relu %arg0 {note = "kept"} : tensor<2x3xf32> loc("block/relu")
// CHECK: nn.pad %arg0 <pads = [1, 0, 0, -2], fill = -inf>
// CHECK: nn.online_softmax
// CHECK: nn.gelu %arg0 <approximate = true>
// CHECK: nn.constant "0x0100C07F" : tensor<f32>
// CHECK: tile.kernel @product(%{{.*}}) on matrix scratch 4096
// CHECK: vtcm.alloc at 4096 core 1
// CHECK: #target.chip<
// CHECK-NEXT: name = "two cores"

// This file also serves as the separator between the others.
// -----
