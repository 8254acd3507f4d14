// RUN: opt-tool %s --weft-quantize --remarks -o %t.mlir 2>&1 | FileCheck %s
// RUN: not grep -e weft.dequantize -e weft.fake_quantize %t.mlir

!x = tensor<?x2xf32>
!w = tensor<2x2xf32>

// CHECK: node 'argument': {{.*}}its weight is not stored in the model
// CHECK: no weight was quantised
func.func @argument(%x: !x, %w: !w) -> !x {
  %y = weft.linear %x, %w : !x, !w to !x loc("argument")
  return %y : !x
}

// CHECK: node 'computed': {{.*}}its weight is not stored in the model as it is used
func.func @computed(%x: !x, %change: !w) -> !x {
  %w = weft.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !w
  %sum = weft.add %w, %change : !w
  %y = weft.linear %x, %sum : !x, !w to !x loc("computed")
  return %y : !x
}

// CHECK: node 'double': {{.*}}is f64
func.func @double(%x: tensor<?x2xf64>) -> tensor<?x2xf64> {
  %w = weft.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf64>
  %y = weft.linear %x, %w : tensor<?x2xf64>, tensor<2x2xf64> to tensor<?x2xf64> loc("double")
  return %y : tensor<?x2xf64>
}

// CHECK: node 'empty': {{.*}}is empty
func.func @empty(%x: !x) -> tensor<?x0xf32> {
  %w = weft.constant dense<> : tensor<2x0xf32>
  %y = weft.linear %x, %w : !x, tensor<2x0xf32> to tensor<?x0xf32> loc("empty")
  return %y : tensor<?x0xf32>
}

// CHECK: node 'nan': {{.*}}'broken' holds NaN or infinity
// CHECK: node 'infinity': {{.*}}holds NaN or infinity
func.func @not_finite(%x: !x) -> !x {
  %nan = weft.weight dense_resource<broken> : !w
  %infinity = weft.constant dense<[[1.0, 0xFF800000], [3.0, 4.0]]> : !w
  %h = weft.linear %x, %nan : !x, !w to !x loc("nan")
  %y = weft.linear %h, %infinity : !x, !w to !x loc("infinity")
  return %y : !x
}

func.func @table_of_angles(%positions: tensor<?xi64>) -> !x {
  %table = weft.constant dense<[[0.0, 0.0], [1.0, 0.01]]> : !w
  %angles = weft.embedding %table[%positions] : !w, tensor<?xi64> to !x
  %y = weft.sin %angles : !x
  return %y : !x
}

{-#
  dialect_resources: {builtin: {broken: "0x040000000000803F0000C07F0000803F00000040"}}
#-}
