// Each way to say where an error is expected. tests/unit/test_opt.py has the ways to fail.
// RUN: npu-opt %s --split-input-file --verify-diagnostics --canonicalize

nn.sameline // expected-error {{unknown op 'nn.sameline'}}

// -----

// expected-error@+2 {{nn.later}}

nn.later

// -----

nn.earlier
// expected-error @-1 {{nn.earlier}}

// -----

// expected-error @below {{nn.below}}
nn.below

// -----

nn.above
// expected-error @above {{nn.above}}

// -----

// expected-error-re @+1 {{unknown op 'nn.{{[a-z]+}}'}}
nn.pattern

// -----

// An error that a pass raises points at its op too.
// expected-error @below {{a function must be a single block}}
func.func @main() {
  return
^next:
  return
}
