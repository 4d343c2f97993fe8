// RUN: npu-opt %s --pass-pipeline='set-target{name=trn1},estimate-latency' | filecheck %s

// 16 engines move 512 KiB at 95% of 17 bytes a ns in 2029 ns, each way. Each transfer starts 1300 ns after it could.
// CHECK: npu.bound = "dma"
// CHECK: npu.latency_s = {expected = 6.658000e-06 : f64, overlapped = 4.058000e-06 : f64, serial = 6.658000e-06 : f64}
func.func @main(%x: tensor<128x1024xf32>) -> tensor<128x1024xf32> {
  %y = nki.kernel(%x) {
    argument x : 128x1024xf32
    hbm y : 128x1024xf32
    stage (x = x : 128x1024xf32, y = y : 128x1024xf32) {
      sbuf t : 128x1024xf32
      dma_copy t[0 for 128, 0 for 1024] = x[0 for 128, 0 for 1024]
      dma_copy y[0 for 128, 0 for 1024] = t[0 for 128, 0 for 1024]
    }
    results [y]
  }
  func.return %y : tensor<128x1024xf32>
}
