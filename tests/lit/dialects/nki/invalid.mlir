// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{'import os' is not a name in Python}}
      %u = nki.alloc "import os" : memref<8x8xf32, "sbuf">
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    // expected-error @+1 {{of sbuf must stand directly in an nki.stage}}
    %u = nki.alloc "u" : memref<8x8xf32, "sbuf">
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{must view a tensor of the kernel, in HBM}}
      %u = nki.view %t "u" : memref<64xf32, "hbm">
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{needs 2 indices for 't', two of them ranges}}
      %u = nki.slice %t[0 for 8, 0]
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{must slice an nki.view, or an nki.alloc of its stage}}
      %u = nki.slice %x[0 for 8, 0 for 8]
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{needs one offset and two steps}}
      %u = nki.ramp 0 by [1]
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{must stand directly in an nki.kernel}}
      nki.stage {
      }
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{expected 1 or more}}
      loop.for "i" %i, %i_size over 8 by 0 {
      }
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{operand 'round' at position 0 does not verify}}
      nki.if_first %t {
      } else {
      }
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{must end an nki.kernel}}
      nki.return %t
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x8xf32, "sbuf">
      // expected-error @+1 {{takes only slices, ramps and constant floats}}
      nki.tensor_copy %t -> %t
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  // expected-error @+1 {{declares 'x' twice}}
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    %u = nki.alloc "x" : memref<8x8xf32, "hbm">
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x2x8xf32, "sbuf">
      loop.for "i" %i, %i_size over 2 by 1 {
        // expected-error @+1 {{can only index a slice}}
        %n = nki.count %i
        %r = nki.ramp %n by [1, 1]
      }
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x2x8xf32, "sbuf">
      loop.for "i" %i, %i_size over 2 by 1 {
        // expected-error @+1 {{needs the round of a loop.for}}
        %n = nki.count %i_size
        %s = nki.slice %t[0 for 8, 0, 0 for 8]
      }
    }
    nki.return %x
  }
  return
}

// -----

func.func @main(%input: tensor<8x8xf32>) {
  %y = nki.kernel(%input) as ("x" %x: memref<8x8xf32, "hbm">) : tensor<8x8xf32> {
    nki.stage {
      %t = nki.alloc "t" : memref<8x2x8xf32, "sbuf">
      loop.for "i" %i, %i_size over 2 by 1 {
        %n = nki.count %i
        // expected-error @+1 {{can take an nki.count only modulo a number}}
        %s = nki.slice %t[0 for 8, %n, 0 for 8]
      }
    }
    nki.return %x
  }
  return
}
