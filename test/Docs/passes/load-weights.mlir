// RUN: opt-tool %s --weft-load-weights=path=%s.checkpoint --weights=inline

func.func @main() -> tensor<2xf32> {
  %w = weft.weight dense_resource<w> : tensor<2xf32>
  return %w : tensor<2xf32>
}

{-# dialect_resources: {builtin: {w: "0x040000000000000000000000"}} #-}
