//===- ElementTypes.cpp - How file formats name element types -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Support/ElementTypes.h"

#include "mlir/IR/BuiltinTypes.h"

using namespace mlir;
using namespace mlir::weft;

template <typename FloatKind>
static Type getFloat(MLIRContext *context) {
  return FloatKind::get(context);
}

template <unsigned Width>
static Type getSigned(MLIRContext *context) {
  return IntegerType::get(context, Width);
}

template <unsigned Width>
static Type getUnsigned(MLIRContext *context) {
  return IntegerType::get(context, Width, IntegerType::Unsigned);
}

ArrayRef<ElementTypeInfo> weft::getElementTypes() {
  static constexpr ElementTypeInfo table[] = {
      {1, "float32", "F32", "f4", 4, getFloat<Float32Type>},
      {2, "uint8", "U8", "u1", 1, getUnsigned<8>},
      {3, "int8", "I8", "i1", 1, getSigned<8>},
      {4, "uint16", "U16", "u2", 2, getUnsigned<16>},
      {5, "int16", "I16", "i2", 2, getSigned<16>},
      {6, "int32", "I32", "i4", 4, getSigned<32>},
      {7, "int64", "I64", "i8", 8, getSigned<64>},
      {9, "bool", "BOOL", "b1", 1, getSigned<1>},
      {10, "float16", "F16", "f2", 2, getFloat<Float16Type>},
      {11, "float64", "F64", "f8", 8, getFloat<Float64Type>},
      {12, "uint32", "U32", "u4", 4, getUnsigned<32>},
      {13, "uint64", "U64", "u8", 8, getUnsigned<64>},
      {16, "bfloat16", "BF16", "", 2, getFloat<BFloat16Type>},
      {17, "float8_e4m3fn", "F8_E4M3", "", 1, getFloat<Float8E4M3FNType>},
      {18, "float8_e4m3fnuz", "F8_E4M3FNUZ", "", 1,
       getFloat<Float8E4M3FNUZType>},
      {19, "float8_e5m2", "F8_E5M2", "", 1, getFloat<Float8E5M2Type>},
      {20, "float8_e5m2fnuz", "F8_E5M2FNUZ", "", 1,
       getFloat<Float8E5M2FNUZType>},
      {21, "uint4", "U8", "", 1, getUnsigned<4>, 4},
      {22, "int4", "U8", "", 1, getSigned<4>, 4},
      {23, "float4_e2m1fn", "U8", "", 1, getFloat<Float4E2M1FNType>, 4},
      {24, "float8_e8m0fnu", "F8_E8M0", "", 1, getFloat<Float8E8M0FNUType>},
      {25, "uint2", "U8", "", 1, getUnsigned<2>, 2},
      {26, "int2", "U8", "", 1, getSigned<2>, 2},
  };
  return table;
}

const ElementTypeInfo *weft::findElementType(int code) {
  for (const ElementTypeInfo &info : getElementTypes())
    if (info.code == code)
      return &info;
  return nullptr;
}

const ElementTypeInfo &weft::getElementTypeInfo(Type type) {
  return *llvm::find_if(getElementTypes(), [&](const ElementTypeInfo &info) {
    return info.getType(type.getContext()) == type;
  });
}
