// a.T @ b, with the loop structure of the vendor's matrix tutorial: blocks of 16, 2 and 8 tiles, with partial sums in SBUF.
func.func @main(%a: tensor<8192x4096xbf16> {nn.name = "a"}, %b: tensor<8192x8192xbf16> {nn.name = "b"}) -> tensor<4096x8192xbf16> {
  %y = nki.kernel(%a, %b) {
    argument a : 8192x4096xbf16
    argument b : 8192x8192xbf16
    hbm y : 4096x8192xbf16
    stage (a = a : 8192x4096xbf16, b = b : 8192x8192xbf16, y = y : 4096x8192xbf16) {
      psum acc : 128x2x512xf32
      sbuf total : 128x32x1024xbf16
      sbuf l : 128x2x8x2048xbf16
      sbuf r : 128x2x8x1024xbf16
      for j over 8192 by 1024 {
        for p over 8192 by 1024 {
          for k over 1024 by 128 {
            dma_copy r[0 for 128, p mod 2, k, 0 for 1024] = b[1024 * p + 128 * k for 128, 1024 * j for 1024]
          }
          for i over 4096 by 2048 {
            for k over 1024 by 128 {
              dma_copy l[0 for 128, i, k, 0 for 2048] = a[1024 * p + 128 * k for 128, 2048 * i for 2048]
            }
            for m over 2048 by 128 {
              for n over 1024 by 512 {
                for k over 1024 by 128 {
                  nc_matmul acc[0 for 128, n, 0 for 512] = l[0 for 128, i, k, 128 * m for 128], r[0 for 128, p mod 2, k, 512 * n for 512] accumulate k
                }
                first p {
                  tensor_copy total[0 for 128, 16 * i + m, 512 * n for 512] = acc[0 for 128, n, 0 for 512]
                } later {
                  tensor_tensor<op = add> total[0 for 128, 16 * i + m, 512 * n for 512] = total[0 for 128, 16 * i + m, 512 * n for 512], acc[0 for 128, n, 0 for 512]
                }
              }
            }
          }
        }
        for m over 4096 by 128 {
          dma_copy y[128 * m for 128, 1024 * j for 1024] = total[0 for 128, m, 0 for 1024]
        }
      }
    }
    results [y]
  }
  func.return %y : tensor<4096x8192xbf16>
}
