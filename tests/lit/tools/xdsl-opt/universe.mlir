// RUN: xdsl-opt %s | npu-opt | filecheck %s --check-prefix=READ
// RUN: xdsl-opt %s -p npu-canonicalize | filecheck %s --check-prefix=RENAMED
// RUN: xdsl-opt %s -p 'hexagon-pipeline{target=sm8650 vtcm="2MiB" max-error=0.1}' | npu-opt | filecheck %s --check-prefix=LOWERED
// RUN: xdsl-opt %s -p pack-vtcm --verify-diagnostics | filecheck %s --check-prefix=LEVEL

// READ:        nn.reshape
// RENAMED:     nn.relu %x
// LOWERED:     hexagon.
// LEVEL:       pack-vtcm takes IR at the level vtcm, but @main is at the level nn
func.func @main(%x: tensor<8x32xf32>) -> tensor<8x32xf32> {
  %same = nn.reshape %x <shape = [8, 32]> : tensor<8x32xf32>
  %y = nn.relu %same : tensor<8x32xf32>
  func.return %y : tensor<8x32xf32>
}
