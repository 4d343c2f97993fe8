// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8650},relaxed-precision-cast{mode=keep}' | filecheck %s --check-prefixes=CHECK,KEEP
// RUN: npu-opt %s --pass-pipeline='set-target{name=sm8350},relaxed-precision-cast{mode=native}' | filecheck %s --check-prefixes=CHECK,OLD
// RUN: npu-opt %s --verify-diagnostics --pass-pipeline='relaxed-precision-cast'

// KEEP:       sm8650's HMX has no fp32
// OLD:        sm8350 has no fp16, so float work stays fp32 on HVX
// CHECK:      func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
// CHECK-NEXT:   %y = nn.matmul %x, %x : tensor<2x2xf32>
// CHECK-NEXT:   func.return %y

// expected-error @below {{the module has no target}}
builtin.module {
  func.func @main(%x: tensor<2x2xf32> {nn.sample = #nn.data<1.0 : tensor<2x2xf32>>}) -> tensor<2x2xf32> {
    %y = nn.matmul %x, %x : tensor<2x2xf32>
    func.return %y : tensor<2x2xf32>
  }
}
