// RUN: npu-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{every size must be static}}
func.func private @f(!tile.tile<?x8xf16>)

// -----

// expected-error @+1 {{element type index is not supported}}
func.func private @f(!tile.tile<8xindex>)

// -----

// expected-error @+1 {{names either 'h', 'w' and 'c', or 'rows' and 'cols'}}
func.func private @f(!tile.tile<8x64xf16, crouton<rows = [0]>>)

// -----

// expected-error @+1 {{must name distinct axes of 8x64xf16}}
func.func private @f(!tile.tile<8x64xf16, crouton<rows = [0], cols = [0]>>)

// -----

// expected-error @+1 {{must name distinct axes}}
func.func private @f(!tile.tile<8x64xf16, crouton<rows = [0], cols = [2]>>)

// -----

// expected-error @+1 {{croutons hold elements of at most 32 bits}}
func.func private @f(!tile.tile<8x64xi64, crouton<rows = [0], cols = [1]>>)

// -----

// expected-error @+1 {{the origin must lie within a crouton of [32, 32]}}
func.func private @f(!tile.tile<8x64xf16, crouton<rows = [0], cols = [1], origin = [32, 0]>>)
