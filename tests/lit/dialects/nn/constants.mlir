// RUN: %roundtrip
// RUN: %generic-roundtrip

// Constants keep every bit. Hex is little-endian, and is used where decimals would lose something.

func.func @main() {
// CHECK: func.func @main() {
  %mask = nn.constant -inf : tensor<512x512xf32>
  // CHECK: %mask = nn.constant -inf : tensor<512x512xf32>
  %zeros = nn.constant [0.0, -0.0] : tensor<2xf32>
  // CHECK: %zeros = nn.constant [0.0, -0.0] : tensor<2xf32>
  %minus_zero = nn.constant -0.0 : tensor<f16>
  // CHECK: %minus_zero = nn.constant -0.0 : tensor<f16>
  %special = nn.constant [inf, -inf, nan] : tensor<3xf16>
  // CHECK: %special = nn.constant [inf, -inf, nan] : tensor<3xf16>
  %payload = nn.constant "0x0100C07F" : tensor<f32>
  // CHECK: %payload = nn.constant "0x0100C07F" : tensor<f32>
  %signalling = nn.constant "0x017C003C" : tensor<2xf16>
  // CHECK: %signalling = nn.constant "0x017C003C" : tensor<2xf16>
  %minus_nan = nn.constant "0x0000C0FF" : tensor<f32>
  // CHECK: %minus_nan = nn.constant "0x0000C0FF" : tensor<f32>
  %smallest = nn.constant [1.0e-45, 3.4028235e+38] : tensor<2xf32>
  // CHECK: %smallest = nn.constant [1.0e-45, 3.4028235e+38] : tensor<2xf32>
  %half = nn.constant "0x003C0100" : tensor<2xf16>
  // CHECK: %half = nn.constant [1.0, 6.0e-08] : tensor<2xf16>
  %brain = nn.constant [1.5, -inf, 0.1] : tensor<3xbf16>
  // CHECK: %brain = nn.constant [1.5, -inf, 0.100097656] : tensor<3xbf16>
  %brain_nan = nn.constant "0xC17F" : tensor<bf16>
  // CHECK: %brain_nan = nn.constant "0xC17F" : tensor<bf16>
  %double = nn.constant [0.1, 5.0e-324] : tensor<2xf64>
  // CHECK: %double = nn.constant [0.1, 5.0e-324] : tensor<2xf64>
  %flags = nn.constant [true, false, true] : tensor<3xi1>
  // CHECK: %flags = nn.constant [true, false, true] : tensor<3xi1>
  %largest = nn.constant [0, 18446744073709551615] : tensor<2xui64>
  // CHECK: %largest = nn.constant [0, 18446744073709551615] : tensor<2xui64>
  %lowest = nn.constant -9223372036854775808 : tensor<i64>
  // CHECK: %lowest = nn.constant -9223372036854775808 : tensor<i64>
  %same = nn.constant [7, 7, 7] : tensor<3xi8>
  // CHECK: %same = nn.constant 7 : tensor<3xi8>
  %many = nn.constant [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16] : tensor<17xui8>
  // CHECK: %many = nn.constant "0x000102030405060708090A0B0C0D0E0F10" : tensor<17xui8>
  %stored = nn.constant weight "0123456789abcdef0123456789abcdef" : tensor<64x32xf32>
  // CHECK: %stored = nn.constant weight "0123456789abcdef0123456789abcdef" : tensor<64x32xf32>
  %recipe = nn.constant cast<to = f16>(transpose<permutation = [1, 0]>(weight "0123456789abcdef0123456789abcdef" : tensor<64x32xf32>)) : tensor<32x64xf16>
  // CHECK: %recipe = nn.constant cast<to = f16>(transpose<permutation = [1, 0]>(weight "0123456789abcdef0123456789abcdef" : tensor<64x32xf32>)) : tensor<32x64xf16>
  return
}
