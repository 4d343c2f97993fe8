// RUN: npu-opt %s --split-input-file --verify-diagnostics --emit-td | filecheck %s
// RUN: not npu-opt %s --split-input-file --emit-td=attested-only 2>&1 | filecheck %s --check-prefix=REFUSED
// RUN: not npu-opt %s --split-input-file --emit-td=payload-offset=16 2>&1 | filecheck %s --check-prefix=OFFSET

// OFFSET: error: payload-offset must be 2048 or 4096, not 16

// Each of two cores gets a block of its own, and the first task points to the second.
// CHECK: kernels(
// CHECK-NEXT: ane.task <NextSize = 125, LogEvents = 0x408, {{.*}} NextPointer = 0x300, TBE = 1, CoeffEn = [1, 1, 0,
// CHECK-SAME: CoeffBaseAddr = [0x0, 0x40, 0x0,
// CHECK-SAME: > {ane.evidence = "attested mode"}
// CHECK-NEXT: ane.task <short, TID = 1, LNID = 1, EON = 1, LogEvents = 0x422,
// CHECK-SAME: {ane.evidence = "guess", ane.guesses = ["a repeating source that comes from DRAM"]}

// REFUSED: error: 1 of 2 tasks rest on a guess
ane.program() inputs [] outputs [] {
  ane.task <Cin = 1, Cout = 2, ActiveNE = 1> weights(1.0 : tensor<2x1x1x1xf16>)
  ane.task <short, TaskType = 3, Broadcast = 0x30, Src2Dma = 1, Scale = 0x3c00, FinalScale = 0x3f800000>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{the task's fields call for weights of shape [2, 3, 1, 1]}}
  ane.task <Cin = 3, Cout = 2> weights(1.0 : tensor<2x1x1x1xf16>)
}
