// Each of Weft's composite ops implements each interface, or opts out of it.
// RUN: test-opt-tool %s --test-print-unanswered -o %t \
// RUN:   | FileCheck %s --implicit-check-not='open: [{{[A-Z]}}'

// CHECK: test.both leaves open: [FactoredOp, WeightedOp, PrecisionOp, CostedOp, StatefulOp, DifferentiableOp]
// CHECK: weft.attention leaves open: []

// A composite op may have several results.
// RUN: test-opt-tool %s --test-print-sizes -o %t | FileCheck %s --check-prefix=SIZES
// RUN: test-opt-tool %s --weft-decompose --verify | FileCheck %s --check-prefix=DECOMPOSED
// RUN: test-opt-tool %s --verify -o %t.so
// RUN: test-opt-tool %s --verify -o %t.onnx

// SIZES-COUNT-2: test.both: [{{.*}}, 4]
// DECOMPOSED-DAG: %[[SUM:.*]] = weft.add
// DECOMPOSED-DAG: %[[PRODUCT:.*]] = weft.mul
// DECOMPOSED:     return %[[SUM]], %[[PRODUCT]]
func.func @main(%x: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xf32>) {
  %state = weft.tanh %x : tensor<?x4xf32>
  %y, %next = "test.both"(%x, %state) : (tensor<?x4xf32>, tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xf32>)
  return %y, %next : tensor<?x4xf32>, tensor<?x4xf32>
}
