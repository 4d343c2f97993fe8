builtin.module attributes {npu.format_version = 1 : i64} {
  func.func @main(%0: tensor<16x24xf32> {nn.name = "x", nn.sample = #nn.data<weight "232155b574f2c46daa61f1c25a5af537" : tensor<16x24xf32>>}) -> (tensor<16x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "f6f806db526a44e66eba0f1b2c3f84d2" : tensor<24x16xf32> loc("matmul0")
    %2 = nn.matmul %0, %1 : tensor<16x16xf32> loc("matmul0")
    %3 = nn.relu %2 : tensor<16x16xf32> loc("relu1")
    %4 = nn.softmax %3 <axes = [1]> : tensor<16x16xf32> loc("y")
    func.return %4 : tensor<16x16xf32>
  }
}
