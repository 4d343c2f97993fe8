// RUN: npu-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{operand #0 does not dominate this use}}
  %early = "nn.relu"(%late) <{operator = #nn.operator<relu>}> : (tensor<2xf32>) -> tensor<2xf32>
  %late = nn.relu %x : tensor<2xf32>
  return
}

// -----

%outer = nn.constant 1.0 : tensor<2xf32>
func.func @main() {
  // expected-error @+1 {{operand #0 does not dominate this use}}
  %y = nn.relu %outer : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{same types as the function output types}}
  return %x : tensor<2xf32>
}

// -----

func.func @main() {
  // expected-error @+1 {{must be the last operation in its parent block}}
  return
  return
}

// -----

// expected-error @+1 {{expects parent op 'func.func'}}
func.return

// -----

// expected-error @+1 {{'func.func' op}}
"func.func"() <{sym_name = "main", function_type = 1}> ({
  func.return
}) : () -> ()

// -----

// expected-error @+1 {{has 1 argument(s) but attributes for 0}}
"func.func"() <{sym_name = "main", function_type = (tensor<2xf32>) -> (), arg_attrs = []}> ({
^bb0(%x: tensor<2xf32>):
  func.return
}) : () -> ()

// -----

// expected-error @+1 {{'builtin.module' op}}
"builtin.module"() : () -> ()
