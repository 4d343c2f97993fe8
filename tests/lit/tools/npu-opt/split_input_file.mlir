// A bad part is reported at its line in the whole file, fails the run, and does not stop the parts after it.
// RUN: not npu-opt %s -split-input-file 2> %t.err | filecheck %s
// RUN: filecheck %s --check-prefix=ERROR < %t.err

// CHECK: func.func private @first()
func.func private @first()

// -----

// ERROR: split_input_file.mlir:13:3: error: node 'block/add': 'nn.add' op gives 2xf32, not 3xf32
// ERROR-NEXT: %y = nn.add %x, %x
func.func @second(%x: tensor<2xf32>) {
  %y = nn.add %x, %x : tensor<3xf32> loc("block/add")
  return
}

// -----

// CHECK-NOT: @second
// CHECK: func.func private @third()
func.func private @third()
