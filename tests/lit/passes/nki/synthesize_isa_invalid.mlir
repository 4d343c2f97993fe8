// RUN: npu-opt %s --verify-diagnostics --set-target=name=%S/Inputs/copies_only.toml --build-nugraph --synthesize-isa

func.func @main(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
  // expected-error @+1 {{no sequence of up to 3 instructions of copies_only was proved equal to 'nn.exp'}}
  %y = nn.exp %x : tensor<8x6xf32> loc("grow")
  func.return %y : tensor<8x6xf32>
}
