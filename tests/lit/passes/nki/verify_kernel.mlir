// RUN: npu-opt %s --split-input-file --verify-diagnostics --pass-pipeline='set-target{name=trn1},verify-kernel'

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  // expected-error @+1 {{starts at partition 5, which is not a multiple of 64}}
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x32xf32
      tensor_tensor<op = add> t[0 for 64, 0 for 32] = t[5 for 64, 0 for 32], t[0 for 64, 0 for 32]
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  // expected-error @+1 {{need 197136 bytes of each SBUF partition, but trn1 has 180224 usable}}
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x2x24642xf32
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  // expected-error @+1 {{need 9 PSUM banks}}
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      psum p : 128x9x512xf32
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  // expected-error @+1 {{t has 256 partitions of 128}}
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 256x32xf32
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  // expected-error @+1 {{positions 128 to 129 lie outside an axis of x}}
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x32xf32
      for i over 130 by 64 {
        dma_copy t[0 for i_size, 0 for 32] = x[64 * i for i_size, 0 for 32]
      }
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}
