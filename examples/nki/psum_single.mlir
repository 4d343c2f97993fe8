// a.T @ b with both operands wholly on the chip, and one PSUM buffer.
func.func @main(%a: tensor<2048x2048xbf16> {nn.name = "a"}, %b: tensor<2048x2048xbf16> {nn.name = "b"}) -> tensor<2048x2048xbf16> {
  %y = nki.kernel(%a, %b) {
    argument a : 2048x2048xbf16
    argument b : 2048x2048xbf16
    hbm y : 2048x2048xbf16
    stage (a = a : 2048x2048xbf16, b = b : 2048x2048xbf16, y = y : 2048x2048xbf16) {
      psum acc : 128x1x512xf32
      sbuf res : 128x2x2048xbf16
      sbuf l : 128x16x2048xbf16
      sbuf r : 128x16x2048xbf16
      for k over 2048 by 128 {
        dma_copy l[0 for 128, k, 0 for 2048] = a[128 * k for 128, 0 for 2048]
        dma_copy r[0 for 128, k, 0 for 2048] = b[128 * k for 128, 0 for 2048]
      }
      for m over 2048 by 128 {
        for n over 2048 by 512 {
          for k over 2048 by 128 {
            nc_matmul acc[0 for 128, n mod 1, 0 for 512] = l[0 for 128, k, 128 * m for 128], r[0 for 128, k, 512 * n for 512] accumulate k
          }
          tensor_copy res[0 for 128, m mod 2, 512 * n for 512] = acc[0 for 128, n mod 1, 0 for 512]
        }
        dma_copy y[128 * m for 128, 0 for 2048] = res[0 for 128, m mod 2, 0 for 2048]
      }
    }
    results [y]
  }
  func.return %y : tensor<2048x2048xbf16>
}
