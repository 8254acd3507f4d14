// RUN: opt-tool %s --weft-normalize --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=weft.assume

// What an op demands of dynamic sizes is stated once, at the entry, by the inputs' names.
// CHECK-LABEL: @stated_once(
// CHECK-DAG: %[[X:.*]] = tensor.dim %arg0, %c0
// CHECK-DAG: %[[Y:.*]] = tensor.dim %arg1, %c0
// CHECK: weft.assume %[[Y]], %[[X]], "y.shape[0] must equal x.shape[0]"
// CHECK-NEXT: weft.exp
func.func @stated_once(%x: tensor<?xf32> {weft.name = "x"}, %y: tensor<?xf32> {weft.name = "y"})
    -> tensor<?xf32> {
  %0 = weft.exp %x : tensor<?xf32>
  %1 = weft.add %0, %y : tensor<?xf32>
  %2 = weft.mul %y, %1 : tensor<?xf32>
  return %2 : tensor<?xf32>
}

// -----

// A concat's size is the sum of its parts' sizes.
// CHECK-LABEL: @sum(
// CHECK: weft.assume {{.*}} "input_2.shape[0] must equal input_0.shape[0] + input_1.shape[0]"
func.func @sum(%past: tensor<?xf32>, %new: tensor<?xf32>, %mask: tensor<?xf32>) -> tensor<?xf32> {
  %0 = weft.concat %past, %new axis 0 : tensor<?xf32>, tensor<?xf32> to tensor<?xf32>
  %1 = weft.add %0, %mask : tensor<?xf32>
  return %1 : tensor<?xf32>
}

// -----

// Nothing is assumed where algebra shows that sizes agree: n * 4 + n * 4 = 8 * n.
// CHECK-LABEL: @provable(
func.func @provable(%x: tensor<?x4xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %count = arith.muli %c8, %n : index
  %0 = weft.concat %x, %x axis 0 : tensor<?x4xf32>, tensor<?x4xf32> to tensor<?x4xf32>
  %1 = weft.reshape %0 sizes(%count) : tensor<?x4xf32> to tensor<?xf32>
  return %1 : tensor<?xf32>
}

// -----

// An assumption is a fact: under it the slice takes all of x.
// CHECK-LABEL: @used_as_a_fact(
// CHECK: weft.assume {{.*}} "as promised"
// CHECK-NEXT: return %arg0
func.func @used_as_a_fact(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?xf32>
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  weft.assume %m, %n, "as promised"
  %0 = weft.slice %x axis 0 from %c0 sizes(%n) : tensor<?xf32> to tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// A size that depends on data is checked as soon as it is known.
// CHECK-LABEL: @from_data(
// CHECK: %[[N:.*]] = weft.to_size
// CHECK-NEXT: weft.assume {{.*}}%[[N]]
func.func @from_data(%count: tensor<i64>, %x: tensor<?xi64>) -> tensor<?xi64> {
  %0 = weft.abs %count : tensor<i64>
  %n = weft.to_size %0 : tensor<i64>
  %1 = weft.iota sizes(%n) : tensor<?xi64>
  %2 = weft.add %1, %x : tensor<?xi64>
  return %2 : tensor<?xi64>
}

// -----

// What one branch demands is assumed only there.
// CHECK-LABEL: @in_a_branch(
// CHECK: scf.if
// CHECK: weft.assume
// CHECK: } else {
func.func @in_a_branch(%condition: i1, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = scf.if %condition -> tensor<?xf32> {
    %1 = weft.add %x, %y : tensor<?xf32>
    scf.yield %1 : tensor<?xf32>
  } else {
    scf.yield %y : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}

// -----

// Demands that contradict each other are both kept, so that no input gets past them.
// CHECK-LABEL: @contradiction(
// CHECK: weft.assume {{.*}} "input_0.shape[0] must equal 4"
// CHECK: weft.assume {{.*}} "input_0.shape[0] must equal 6"
func.func @contradiction(%x: tensor<?xf32>) -> (tensor<4xf32>, tensor<6xf32>) {
  %0 = weft.reshape %x : tensor<?xf32> to tensor<4xf32>
  %1 = weft.reshape %x : tensor<?xf32> to tensor<6xf32>
  return %0, %1 : tensor<4xf32>, tensor<6xf32>
}
