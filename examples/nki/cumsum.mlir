// Cumsum by hand: whole rows need no carry, and four buffers keep DMA busy.
func.func @main(%x: tensor<4096x4096xf32> {nn.name = "x"}) -> tensor<4096x4096xf32> {
  %y = nki.kernel(%x) {
    argument x : 4096x4096xf32
    hbm y : 4096x4096xf32
    stage (x = x : 4096x4096xf32, y = y : 4096x4096xf32) {
      sbuf zeros : 128x4096xf32
      sbuf t : 128x4x4096xf32
      sbuf s : 128x4x4096xf32
      memset zeros[0 for 128, 0 for 4096] = 0.0
      for i over 4096 by 128 {
        dma_copy t[0 for 128, i mod 4, 0 for 4096] = x[128 * i for 128, 0 for 4096]
        tensor_tensor_scan<op0 = add, op1 = add> s[0 for 128, i mod 4, 0 for 4096] = t[0 for 128, i mod 4, 0 for 4096], zeros[0 for 128, 0 for 4096], 0.0
        dma_copy y[128 * i for 128, 0 for 4096] = s[0 for 128, i mod 4, 0 for 4096]
      }
    }
    results [y]
  }
  func.return %y : tensor<4096x4096xf32>
}
