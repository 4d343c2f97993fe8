builtin.module attributes {npu.format_version = 1 : i64} {
  func.func @main(%0: tensor<1x8x8x16xf32> {nn.name = "x", nn.sample = #nn.data<weight "337464b289bc364b8fcf756825805404" : tensor<1x8x8x16xf32>>}) -> (tensor<1x8x8x16xf32> {nn.name = "y"}) {
    %1 = nn.constant weight "8fddc5eb5e323590c8cb235fb1a41856" : tensor<8x8x3x3xf32> loc("conv0")
    %2 = nn.constant [0.09508056, -0.012917615, -0.15485822, -0.10600572, -0.12739083, -0.031643037, 0.12475848, 0.050574604] : tensor<8x1x1xf32> loc("conv0")
    %3 = nn.conv %0, %1, %2 <pads = [1, 1, 1, 1]> : tensor<1x8x8x16xf32> loc("conv0")
    %4 = nn.relu %3 : tensor<1x8x8x16xf32> loc("relu1")
    %5 = nn.pool %4 <combine = max, window = [3, 3], strides = [1, 1], dilations = [1, 1], pads = [1, 1, 1, 1]> : tensor<1x8x8x16xf32> loc("maxpool2")
    %6 = nn.add %4, %5 : tensor<1x8x8x16xf32> loc("y")
    func.return %6 : tensor<1x8x8x16xf32>
  }
}
