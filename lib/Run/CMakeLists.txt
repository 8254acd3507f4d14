weft_library(WeftRun
  CAPI.cpp
  CompiledModel.cpp
  Decoder.cpp
  Generator.cpp
  Npy.cpp
  Ranks/Launcher.cpp
  Ranks/LocalJob.cpp
  Ranks/SharedState.cpp
  Ranks/Team.cpp
  Sampler.cpp
  StateRows.cpp
  Tensor.cpp
  Trainer.cpp
  ../Runtime/CPU/Cores.cpp
  LINK WeftCPU WeftImport
)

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
