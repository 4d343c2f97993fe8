// RUN: npu-opt %s --split-input-file --pass-pipeline='builtin.module(set-target{vtcm=6KiB},milp-place)' | filecheck %s

// Three buffers of one crouton fit at once. A load sinks to its first reader, and dead buffers give up their room.

// CHECK:      npu.placement = {bound = 0 : i64, filled_bytes = 0 : i64, gap = 0.000000e+00 : f64, moved_bytes = 0 : i64, moves = 0 : i64, objective = 0 : i64,
// CHECK:      %a = vtcm.alloc at 0 :
// CHECK-NEXT: vtcm.load %x -> %a
// CHECK-NEXT: %b = vtcm.alloc at 4096 :
// CHECK-NEXT: vtcm.apply @add %a, %a -> %b
// CHECK-NEXT: %late = vtcm.alloc at 0 :
// CHECK-NEXT: vtcm.load %x -> %late
// CHECK-NEXT: %c = vtcm.alloc at 2048 :
// CHECK-NEXT: vtcm.apply @add %b, %late -> %c
// CHECK-NEXT: vtcm.store %c -> %y
tile.kernel @add(%p: tensor<500xf32>, %q: tensor<500xf32>) on vector {
  %sum = nn.add %p, %q : tensor<500xf32>
  tile.yield %sum
}
func.func @main(%x: tensor<500xf32>) -> tensor<500xf32> {
  %y = tile.output : tensor<500xf32>
  %a = vtcm.alloc : !vtcm.buffer<500xf32>
  %b = vtcm.alloc : !vtcm.buffer<500xf32>
  %c = vtcm.alloc : !vtcm.buffer<500xf32>
  %late = vtcm.alloc : !vtcm.buffer<500xf32>
  %unused = vtcm.alloc : !vtcm.buffer<500xf32>
  vtcm.load %x -> %late
  vtcm.load %x -> %a
  vtcm.apply @add %a, %a -> %b
  vtcm.apply @add %b, %late -> %c
  vtcm.store %c -> %y
  func.return %y : tensor<500xf32>
}

// -----

// The second sum needs all the room, so %a must leave. It is a copy of an input: it is loaded again, not spilled.

// CHECK:      npu.placement = {bound = 2000 : i64, filled_bytes = 0 : i64, {{.*}} objective = 2000 : i64, reloaded_bytes = 2000 : i64, sent_bytes = 0 : i64, spilled_bytes = 0 : i64}
// CHECK:      vtcm.load %x[500:1000] -> %a
// CHECK:      vtcm.apply @add %b, %c -> %d
// CHECK-NEXT: [[AGAIN:%a_[0-9]+]] = vtcm.alloc at
// CHECK-NEXT: vtcm.load %x[500:1000] -> [[AGAIN]]
// CHECK-NEXT: vtcm.apply @add [[AGAIN]], %d -> %d
tile.kernel @add(%p: tensor<500xf32>, %q: tensor<500xf32>) on vector {
  %sum = nn.add %p, %q : tensor<500xf32>
  tile.yield %sum
}
func.func @main(%x: tensor<1000xf32>) -> tensor<500xf32> {
  %y = tile.output : tensor<500xf32>
  %a = vtcm.alloc : !vtcm.buffer<500xf32>
  %b = vtcm.alloc : !vtcm.buffer<500xf32>
  %c = vtcm.alloc : !vtcm.buffer<500xf32>
  %d = vtcm.alloc : !vtcm.buffer<500xf32>
  vtcm.load %x[500:1000] -> %a
  vtcm.apply @add %a, %a -> %b
  vtcm.apply @add %a, %b -> %c
  vtcm.apply @add %b, %c -> %d
  vtcm.apply @add %a, %d -> %d
  vtcm.store %d -> %y
  func.return %y : tensor<500xf32>
}

// -----

// An intermediate is spilled once however often it is filled, and again only after another write.

// CHECK:      npu.placement = {bound = 10240 : i64, filled_bytes = 6144 : i64, {{.*}} objective = 10240 : i64, {{.*}} spilled_bytes = 4096 : i64}
// CHECK:      vtcm.copy %big1[0:256] -> %parts[0:256]
// CHECK-NEXT: [[FIRST:%[0-9]+]] = vtcm.spill %parts : !vtcm.spilled<512xf32>
// CHECK:      vtcm.fill [[FIRST]] -> [[HALF:%parts_[0-9]+]]
// CHECK:      vtcm.copy %big2[0:256] -> [[HALF]][256:512]
// CHECK-NEXT: [[SECOND:%[0-9]+]] = vtcm.spill [[HALF]]
// CHECK:      vtcm.fill [[SECOND]] -> [[ONCE:%parts_[0-9]+]]
// CHECK-NEXT: vtcm.store [[ONCE]] -> %y[0:512]
// CHECK:      vtcm.fill [[SECOND]] -> [[TWICE:%parts_[0-9]+]]
// CHECK-NEXT: vtcm.store [[TWICE]] -> %y[512:1024]
func.func @main(%x: tensor<1536xf32>) -> (tensor<1024xf32>, tensor<4608xf32>) {
  %y = tile.output : tensor<1024xf32>
  %z = tile.output : tensor<4608xf32>
  %parts = vtcm.alloc : !vtcm.buffer<512xf32>
  %big1 = vtcm.alloc : !vtcm.buffer<1024xf32>
  %big2 = vtcm.alloc : !vtcm.buffer<1024xf32>
  %all1 = vtcm.alloc : !vtcm.buffer<1536xf32>
  %all2 = vtcm.alloc : !vtcm.buffer<1536xf32>
  %all3 = vtcm.alloc : !vtcm.buffer<1536xf32>
  vtcm.load %x[0:1024] -> %big1
  vtcm.copy %big1[0:256] -> %parts[0:256]
  vtcm.load %x -> %all1
  vtcm.store %all1 -> %z[0:1536]
  vtcm.load %x[512:1536] -> %big2
  vtcm.copy %big2[0:256] -> %parts[256:512]
  vtcm.load %x -> %all2
  vtcm.store %all2 -> %z[1536:3072]
  vtcm.store %parts -> %y[0:512]
  vtcm.load %x -> %all3
  vtcm.store %all3 -> %z[3072:4608]
  vtcm.store %parts -> %y[512:1024]
  func.return %y, %z : tensor<1024xf32>, tensor<4608xf32>
}

// -----

// A load from memory that the program overwrites can be neither delayed nor repeated.

// CHECK:      vtcm.load %y[0:512] -> %old
// CHECK-NEXT: [[OLD:%[0-9]+]] = vtcm.spill %old
// CHECK:      vtcm.store %new -> %y
// CHECK:      vtcm.fill [[OLD]]
func.func @main(%x: tensor<1536xf32>) -> (tensor<1536xf32>, tensor<512xf32>) {
  %y = tile.output : tensor<1536xf32>
  %z = tile.output : tensor<512xf32>
  %first = vtcm.alloc : !vtcm.buffer<512xf32>
  %old = vtcm.alloc : !vtcm.buffer<512xf32>
  %new = vtcm.alloc : !vtcm.buffer<1536xf32>
  vtcm.load %x[512:1024] -> %first
  vtcm.store %first -> %y[0:512]
  vtcm.load %y[0:512] -> %old
  vtcm.load %x -> %new
  vtcm.store %new -> %y
  vtcm.store %old -> %z
  func.return %y, %z : tensor<1536xf32>, tensor<512xf32>
}

// -----

// A buffer that is loaded and then updated in place is not clean, but its load can still wait for its first use.

// CHECK:      npu.placement = {bound = 0 : i64, {{.*}} objective = 0 : i64,
// CHECK:      vtcm.store %all -> %z
// CHECK-NEXT: %a = vtcm.alloc at 0
// CHECK-NEXT: vtcm.load %x[0:500] -> %a
// CHECK-NEXT: vtcm.apply @add %a, %a -> %a
tile.kernel @add(%p: tensor<500xf32>, %q: tensor<500xf32>) on vector {
  %sum = nn.add %p, %q : tensor<500xf32>
  tile.yield %sum
}
func.func @main(%x: tensor<1536xf32>) -> (tensor<500xf32>, tensor<1536xf32>) {
  %y = tile.output : tensor<500xf32>
  %z = tile.output : tensor<1536xf32>
  %a = vtcm.alloc : !vtcm.buffer<500xf32>
  %all = vtcm.alloc : !vtcm.buffer<1536xf32>
  vtcm.load %x[0:500] -> %a
  vtcm.load %x -> %all
  vtcm.store %all -> %z
  vtcm.apply @add %a, %a -> %a
  vtcm.store %a -> %y
  func.return %y, %z : tensor<500xf32>, tensor<1536xf32>
}
