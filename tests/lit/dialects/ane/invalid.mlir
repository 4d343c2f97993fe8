// RUN: npu-opt %s --split-input-file --verify-diagnostics

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{no field 'Wim'; did you mean 'Win'?}}
  ane.task <Wim = 1>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{Kw must be from 0 to 31, not 32}}
  ane.task <Kw = 32>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{SrcBase must be a multiple of 64}}
  ane.task <SrcBase = 32>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{CoeffEn takes a list of 16 values}}
  ane.task <CoeffEn = 1>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{Win is given twice}}
  ane.task <Win = 1, Win = 2>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{DTID is set, but the task does not write the word}}
  ane.task <DTID = 1>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{writes 0x40, which is no register of H13}}
  ane.task <packets [64:1]>
}

// -----

ane.program() inputs [] outputs [] {
  // expected-error @+1 {{bias must be fp16}}
  ane.task <> bias(1.0 : tensor<1xf32>)
}

// -----

// expected-error @+1 {{must be inside an ane.program}}
ane.task <>

// -----

// expected-error @+1 {{holds 1x1x1x3xf16, not 2xf16}}
%y = ane.program() inputs [] outputs [[4, 1, 1, 1, 3, 64, 64]] : tensor<2xf16> {
  ane.task <>
}

// -----

// expected-error @+1 {{must be on one from 4 to 31}}
%y = ane.program() inputs [] outputs [[1, 1, 1, 1, 2, 64, 64]] : tensor<2xf16> {
  ane.task <>
}

// -----

// expected-error @+1 {{needs strides that are multiples of 64}}
%y = ane.program() inputs [] outputs [[4, 1, 1, 1, 2, 64, 4]] : tensor<2xf16> {
  ane.task <>
}
