// RUN: npu-opt %s --split-input-file --build-nugraph | filecheck %s

// The concatenation sinks to the result, and the other operand is sliced.
// CHECK-LABEL: @sunk
// CHECK: nugraph.graph
// CHECK: nn.neg {{.*}} : tensor<256x32xf32>
// CHECK-NEXT: nn.add {{.*}} : tensor<256x32xf32>
// CHECK-NEXT: nn.add {{.*}} : tensor<256x32xf32>
// CHECK-NOT: nugraph.graph
// CHECK: [[Y:%\w+]] = nn.concat
// CHECK-NEXT: func.return [[Y]]
func.func @sunk(%x: tensor<256x64xf32>) -> tensor<256x64xf32> {
  %a = nn.slice %x <starts = [0, 0], sizes = [256, 32]> : tensor<256x32xf32>
  %b = nn.slice %x <starts = [0, 32], sizes = [256, 32]> : tensor<256x32xf32>
  %n = nn.neg %b : tensor<256x32xf32>
  %t = nn.concat %n, %a <axis = 1> : tensor<256x64xf32>
  %y = nn.add %x, %t : tensor<256x64xf32>
  func.return %y : tensor<256x64xf32>
}

// -----

// A stack that is merged with the axis before it divides the other operand into lanes.
// CHECK-LABEL: @lanes
// CHECK-DAG: nn.slice %x <starts = [0, 0], sizes = [256, 32], steps = [1, 2]>
// CHECK-DAG: nn.slice %x <starts = [0, 1], sizes = [256, 32], steps = [1, 2]>
// CHECK: nugraph.graph
// CHECK-COUNT-2: nn.mul {{.*}} : tensor<1x256x32xf32>
// CHECK-NOT: nugraph.graph
// CHECK: func.return
func.func @lanes(%x: tensor<256x64xf32>, %a: tensor<256x32x1xf32>) -> tensor<256x64xf32> {
  %s = nn.concat %a, %a <axis = 2> : tensor<256x32x2xf32>
  %t = nn.reshape %s <shape = [256, 64]> : tensor<256x64xf32>
  %y = nn.mul %x, %t : tensor<256x64xf32>
  func.return %y : tensor<256x64xf32>
}

// -----

// Slices of a product's columns pass the elementwise op between, and split the weights.
// CHECK-LABEL: @gated
// CHECK-COUNT-2: nn.slice %w
// CHECK-NEXT: nugraph.graph
// CHECK: nn.matmul {{.*}} : tensor<128x256xf32>
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.matmul {{.*}} : tensor<128x256xf32>
// CHECK-NEXT: nn.exp
// CHECK-NEXT: nn.mul
func.func @gated(%x: tensor<128x64xf32>, %w: tensor<64x512xf32>) -> tensor<128x256xf32> {
  %p = nn.matmul %x, %w : tensor<128x512xf32>
  %h = nn.exp %p : tensor<128x512xf32>
  %a = nn.slice %h <starts = [0, 0], sizes = [128, 256]> : tensor<128x256xf32>
  %b = nn.slice %h <starts = [0, 256], sizes = [128, 256]> : tensor<128x256xf32>
  %y = nn.mul %a, %b : tensor<128x256xf32>
  func.return %y : tensor<128x256xf32>
}

// -----

// Padding splits at its boundary, so that the bulk reads only the argument.
// CHECK-LABEL: @shifted
// CHECK: nugraph.graph
// CHECK: nn.sub {{.*}} : tensor<128x511xf32>
// CHECK: nn.sub {{.*}} : tensor<128x1xf32>
// CHECK-NOT: nugraph.graph
// CHECK: func.return
func.func @shifted(%x: tensor<128x512xf32>) -> tensor<128x512xf32> {
  %p = nn.pad %x <pads = [0, 1, 0, 0]> : tensor<128x513xf32>
  %s = nn.slice %p <starts = [0, 0], sizes = [128, 512]> : tensor<128x512xf32>
  %y = nn.sub %x, %s : tensor<128x512xf32>
  func.return %y : tensor<128x512xf32>
}

// -----

// Slices that overlap would compute their operand twice.
// CHECK-LABEL: @overlapping
// CHECK: nn.exp {{.*}} : tensor<128x512xf32>
// CHECK-NOT: nn.exp
// CHECK: func.return
func.func @overlapping(%x: tensor<128x512xf32>) -> tensor<128x511xf32> {
  %e = nn.exp %x : tensor<128x512xf32>
  %a = nn.slice %e <starts = [0, 0], sizes = [128, 511]> : tensor<128x511xf32>
  %b = nn.slice %e <starts = [0, 1], sizes = [128, 511]> : tensor<128x511xf32>
  %y = nn.sub %b, %a : tensor<128x511xf32>
  func.return %y : tensor<128x511xf32>
}
