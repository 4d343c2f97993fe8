// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x32xf32
      // expected-error @+1 {{expected}}
      dma_copy t[0 for 128, 0 for 32] = z[0 for 128, 0 for 32]
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x32xf32
      // expected-error @+1 {{unknown name 'j'}}
      dma_copy t[j for 128, 0 for 32] = x[0 for 128, 0 for 32]
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x32xf32
      // expected-error @+1 {{two of them ranges}}
      memset t[0 for 128, 0] = 0.0
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<128x32xf32>) -> tensor<128x32xf32> {
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    hbm y : 128x32xf32
    stage (x = x : 128x32xf32, y = y : 128x32xf32) {
      sbuf t : 128x32xf32
      // expected-error @+1 {{has no operation 'divide'}}
      tensor_tensor<op = divide> t[0 for 128, 0 for 32] = 1.0
    }
    results [y]
  }
  func.return %y : tensor<128x32xf32>
}

// -----

func.func @main(%x: tensor<8x6xf32>) {
  // expected-error @+1 {{cannot pass 8x6xf32 as x}}
  %y = nki.kernel(%x) {
    argument x : 128x32xf32
    results [x]
  }
  return
}
