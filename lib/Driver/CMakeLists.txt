weft_library(WeftDriver
  CompiledModel.cpp
  Generate/Generator.cpp
  Generate/Prompts.cpp
  Generate/Sampler.cpp
  Job.cpp
  Npy.cpp
  OptTool.cpp
  PassPlan.cpp
  Ranks/Launcher.cpp
  Ranks/LocalJob.cpp
  Ranks/SharedState.cpp
  Ranks/Team.cpp
  Report.cpp
  Session.cpp
  Tensor.cpp
  Timing.cpp
  Verify/Adapter.cpp
  Verify/Checker.cpp
  Verify/Comparison.cpp
  Verify/History.cpp
  Verify/NonFinite.cpp
  Verify/Reproducer.cpp
  Verify/SampleInputs.cpp
  WeftRun.cpp
  LINK WeftCPU WeftImport WeftONNX
)
target_compile_definitions(WeftDriver PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

# weft-run loads this only under mpirun, and so needs no MPI otherwise.
find_package(MPI COMPONENTS C)
if(MPI_C_FOUND)
  add_library(WeftMPI MODULE Ranks/MPIPlugin.cpp)
  target_include_directories(WeftMPI PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(WeftMPI PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(WeftMPI PRIVATE MPI::MPI_C)
  set_target_properties(WeftMPI PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
