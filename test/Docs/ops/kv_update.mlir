// RUN: opt-tool %s

!cache = tensor<1x3x512x64xf32>
func.func @main(%cache: !cache {weft.tied = 0}, %new: tensor<1x3x?x64xf32>, %used: tensor<i64>) -> !cache {
  %start = weft.to_size %used : tensor<i64>
  %keys = weft.kv_update %cache, %new axis 2 from %start : !cache, tensor<1x3x?x64xf32>
  return %keys : !cache
}
