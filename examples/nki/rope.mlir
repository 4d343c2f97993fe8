// RoPE by hand. A row is only 512 bytes, too short for DMA, so each partition takes 16 adjacent rows.
func.func @main(%x: tensor<64x4096x128xf32> {nn.name = "x"}, %cos: tensor<64x4096x64xf32> {nn.name = "cos"}, %sin: tensor<64x4096x64xf32> {nn.name = "sin"}) -> tensor<64x4096x128xf32> {
  %y = nki.kernel(%x, %cos, %sin) {
    argument x : 64x4096x128xf32
    argument cos : 64x4096x64xf32
    argument sin : 64x4096x64xf32
    hbm y : 64x4096x128xf32
    stage (x = x : 16384x2048xf32, cos = cos : 16384x1024xf32, sin = sin : 16384x1024xf32, y = y : 16384x2048xf32) {
      sbuf t : 128x2x2048xf32
      sbuf c : 128x2x1024xf32
      sbuf s : 128x2x1024xf32
      sbuf o : 128x2x2048xf32
      sbuf p : 128x2x4x64xf32
      for i over 16384 by 128 {
        dma_copy t[0 for 128, i mod 2, 0 for 2048] = x[128 * i for 128, 0 for 2048]
        dma_copy c[0 for 128, i mod 2, 0 for 1024] = cos[128 * i for 128, 0 for 1024]
        dma_copy s[0 for 128, i mod 2, 0 for 1024] = sin[128 * i for 128, 0 for 1024]
        for r over 16 by 1 {
          tensor_tensor<op = multiply> p[0 for 128, r mod 2, 0, 0 for 64] = t[0 for 128, i mod 2, 128 * r for 64], c[0 for 128, i mod 2, 64 * r for 64]
          tensor_tensor<op = multiply> p[0 for 128, r mod 2, 1, 0 for 64] = t[0 for 128, i mod 2, 128 * r + 64 for 64], s[0 for 128, i mod 2, 64 * r for 64]
          tensor_tensor<op = multiply> p[0 for 128, r mod 2, 2, 0 for 64] = t[0 for 128, i mod 2, 128 * r for 64], s[0 for 128, i mod 2, 64 * r for 64]
          tensor_tensor<op = multiply> p[0 for 128, r mod 2, 3, 0 for 64] = t[0 for 128, i mod 2, 128 * r + 64 for 64], c[0 for 128, i mod 2, 64 * r for 64]
          tensor_tensor<op = subtract> o[0 for 128, i mod 2, 128 * r for 64] = p[0 for 128, r mod 2, 0, 0 for 64], p[0 for 128, r mod 2, 1, 0 for 64]
          tensor_tensor<op = add> o[0 for 128, i mod 2, 128 * r + 64 for 64] = p[0 for 128, r mod 2, 2, 0 for 64], p[0 for 128, r mod 2, 3, 0 for 64]
        }
        dma_copy y[128 * i for 128, 0 for 2048] = o[0 for 128, i mod 2, 0 for 2048]
      }
    }
    results [y]
  }
  func.return %y : tensor<64x4096x128xf32>
}
