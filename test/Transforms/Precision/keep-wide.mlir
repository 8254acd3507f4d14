// RUN: opt-tool %s --weft-keep-wide=patterns=first --weft-autocast --weft-lower-autocast \
// RUN:   | FileCheck %s -DFIRST=f32 -DSECOND=bf16
// RUN: opt-tool %s --weft-keep-wide=patterns=table --weft-autocast --weft-lower-autocast \
// RUN:   | FileCheck %s -DFIRST=bf16 -DSECOND=f32
// RUN: opt-tool %s --weft-keep-wide=patterns=first,table --weft-autocast --weft-lower-autocast \
// RUN:   | FileCheck %s -DFIRST=f32 -DSECOND=f32

// Fusion hands on the mark of any op that it absorbs.
// RUN: opt-tool %s --weft-keep-wide=patterns=first.Add --weft-fuse-linear --weft-autocast \
// RUN:   --weft-lower-autocast | FileCheck %s -DFIRST=f32 -DSECOND=bf16

// RUN: not opt-tool %s --weft-keep-wide=patterns=first,^MatMul 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: error: the pattern '^MatMul' matches the name of no node, weight or module
// RUN: not opt-tool %s '--weft-keep-wide=patterns=*first' 2>&1 | FileCheck %s --check-prefix=BAD
// BAD: error: the pattern '*first' is no regular expression

// CHECK: weft.{{matmul|linear}} {{.*}} to tensor<3x2x[[FIRST]]>
// CHECK: weft.{{matmul|linear}} {{.*}} to tensor<3x1x[[SECOND]]>
func.func @main(%x: tensor<3x2xf32>) -> tensor<3x1xf32> {
  %w = weft.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %b = weft.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %bias = weft.broadcast %b : tensor<2xf32> to tensor<3x2xf32>
  %p = weft.matmul %x, %w : tensor<3x2xf32>, tensor<2x2xf32> to tensor<3x2xf32> loc("/first/MatMul")
  %y = weft.add %p, %bias : tensor<3x2xf32> loc("/first/Add")
  %table = weft.weight dense_resource<table> : tensor<1x2xf32>
  %column = weft.transpose %table [1, 0] : tensor<1x2xf32> to tensor<2x1xf32>
  %z = weft.matmul %y, %column : tensor<3x2xf32>, tensor<2x1xf32> to tensor<3x1xf32> loc("/second/MatMul")
  return %z : tensor<3x1xf32>
}

{-#
  dialect_resources: {builtin: {table: "0x040000000000803F00000040"}}
#-}
