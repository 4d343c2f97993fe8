// Every lowering runs, and keeps the values. The upstream one is in upstream/convert_upstream_to_nn_executes.mlir.

// RUN: npu-opt %s --check-each -p 'set-target{vtcm=32KiB},tile-groups' | filecheck %s --check-prefix=TILE
// RUN: npu-opt %s --check-each -p 'set-target{vtcm=32KiB},tile-groups,convert-tile-to-vtcm' | filecheck %s --check-prefix=VTCM
// RUN: npu-opt %s --check-each --hexagon-pipeline=vtcm=32KiB --dump-pass-pipeline 2>&1 | filecheck %s --check-prefix=HEXAGON
// RUN: npu-opt %s --check-each --ane-pipeline --dump-pass-pipeline 2>&1 | filecheck %s --check-prefix=ANE
// RUN: npu-opt %s --check-each --nki-pipeline=effort=0 --dump-pass-pipeline 2>&1 | filecheck %s --check-prefix=NKI

// TILE: tile.apply
// VTCM: vtcm.apply
// HEXAGON: convert-vtcm-to-hexagon
// HEXAGON: hexagon.hmx
// ANE: ane-lower{{.*}}ane-place{{.*}}ane-encode
// ANE: ane.task
// NKI: build-nugraph{{.*}}select-variant
// NKI: nc_matmul
func.func @main(%x: tensor<96x64xf32>, %w: tensor<64x32xf32>, %bias: tensor<32xf32>) -> tensor<96x32xf32> {
  %product = nn.matmul %x, %w : tensor<96x32xf32>
  %shifted = nn.sub %product, %bias : tensor<96x32xf32>
  %y = nn.relu %shifted : tensor<96x32xf32>
  return %y : tensor<96x32xf32>
}
