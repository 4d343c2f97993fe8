// RUN: npu-opt %s --view-op-graph -o /dev/null 2>&1 | filecheck %s

// CHECK: digraph G {
// CHECK: [label = "func.func @main"];
// CHECK-NEXT: [[X:v[0-9]+]] [label = "arg0\ntensor<4xf32>", shape = ellipse];
// CHECK-NEXT: [[Y:v[0-9]+]] [label = "nn.tanh\nsay \"hi\"\ntensor<4xf32>"];
// CHECK-NEXT: [[END:v[0-9]+]] [label = "func.return"];
// CHECK: [[X]] -> [[Y]];
// CHECK-NEXT: [[Y]] -> [[END]];
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = nn.tanh %x : tensor<4xf32> loc("say \"hi\"")
  return %y : tensor<4xf32>
}
