// a.T @ b, with the loop structure of the vendor's matrix tutorial: the left strip is loaded once for each row of tiles.
func.func @main(%a: tensor<8192x4096xbf16> {nn.name = "a"}, %b: tensor<8192x8192xbf16> {nn.name = "b"}) -> tensor<4096x8192xbf16> {
  %y = nki.kernel(%a, %b) {
    argument a : 8192x4096xbf16
    argument b : 8192x8192xbf16
    hbm y : 4096x8192xbf16
    stage (a = a : 8192x4096xbf16, b = b : 8192x8192xbf16, y = y : 4096x8192xbf16) {
      psum acc : 128x2x512xf32
      sbuf res : 128x2x512xbf16
      sbuf l : 128x2x64x128xbf16
      sbuf r : 128x8x512xbf16
      for m over 4096 by 128 {
        for k over 8192 by 128 {
          dma_copy l[0 for 128, m mod 2, k, 0 for 128] = a[128 * k for 128, 128 * m for 128]
        }
        for n over 8192 by 512 {
          for k over 8192 by 128 {
            dma_copy r[0 for 128, k mod 8, 0 for 512] = b[128 * k for 128, 512 * n for 512]
            nc_matmul acc[0 for 128, n mod 2, 0 for 512] = l[0 for 128, m mod 2, k, 0 for 128], r[0 for 128, k mod 8, 0 for 512] accumulate k
          }
          tensor_copy res[0 for 128, n mod 2, 0 for 512] = acc[0 for 128, n mod 2, 0 for 512]
          dma_copy y[128 * m for 128, 512 * n for 512] = res[0 for 128, n mod 2, 0 for 512]
        }
      }
    }
    results [y]
  }
  func.return %y : tensor<4096x8192xbf16>
}
