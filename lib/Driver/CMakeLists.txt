weft_library(WeftDriver
  CodeCache.cpp
  CompiledModel.cpp
  Embedded.cpp
  Generate/Generator.cpp
  Generate/Prompts.cpp
  Generate/Sampler.cpp
  Job.cpp
  LoadModel.cpp
  Npy.cpp
  OptTool.cpp
  PassPlan.cpp
  Progress.cpp
  Ranks/Launcher.cpp
  Ranks/LocalJob.cpp
  Ranks/SharedState.cpp
  Ranks/Team.cpp
  Report/Page.cpp
  Report/Report.cpp
  Report/Sketch.cpp
  Session.cpp
  Tensor.cpp
  Timing.cpp
  Trainer.cpp
  Verify/Adapter.cpp
  Verify/Checker.cpp
  Verify/Comparison.cpp
  Verify/History.cpp
  Verify/NonFinite.cpp
  Verify/Reproducer.cpp
  Verify/SampleInputs.cpp
  WeftRun.cpp
  ../Runtime/Cores.cpp
  LINK WeftCPU WeftImport WeftONNX WeftRegistration
  INTERNAL
)
target_compile_definitions(WeftDriver PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

weft_embed(Embedded.cpp WEFT_PAGE ${CMAKE_CURRENT_SOURCE_DIR}/Report/page.html)
weft_embed(Embedded.cpp WEFT_MODEL_HEADER
  ${PROJECT_SOURCE_DIR}/include/weft/Runtime/Model.h)

# weft-run loads this only under mpirun, and so needs no MPI otherwise.
if(WEFT_ENABLE_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(WeftMPI MODULE Ranks/MPIPlugin.cpp)
  target_include_directories(WeftMPI PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(WeftMPI PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(WeftMPI PRIVATE MPI::MPI_C)
  install(TARGETS WeftMPI LIBRARY DESTINATION lib COMPONENT tools)
endif()
