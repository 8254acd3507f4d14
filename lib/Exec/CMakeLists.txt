weft_library(WeftExec
  Collectives.cpp
  ControlFlow.cpp
  Emitter.cpp
  FormDispatches.cpp
  HostCode.cpp
  KernelLibrary.cpp
  Lowering.cpp
  MemoryPlan.cpp
  Ops.cpp
  Program.cpp
  Record.cpp
  Signature.cpp
  Source.cpp
  Storage.cpp
  View.cpp
  LINK WeftLinalg
)
