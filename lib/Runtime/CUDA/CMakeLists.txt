weft_runtime_library(WeftRuntimeCUDA
  API.cpp Collectives.cpp Device.cpp Open.cpp Products.cpp Queue.cpp)

# A model is linked with one of these two.
file(GLOB kernels CONFIGURE_DEPENDS Kernels/*.cpp)
weft_runtime_library(WeftSystemCUDA System.cpp)
weft_runtime_library(WeftSimulatorCUDA ${kernels}
  Simulator/Blas.cpp Simulator/Driver.cpp Simulator/Memory.cpp
  Simulator/Nccl.cpp Simulator/Streams.cpp Simulator/Threads.cpp
  # A model has no start files to run destructors as it unloads, and the C
  # library's check of longjmp does not know of fibers.
  OPTIONS -fno-strict-aliasing -fno-c++-static-destructors -U_FORTIFY_SOURCE)

# The kernels stay unoptimised, until a model's constants are known.
file(GLOB headers CONFIGURE_DEPENDS Kernels/*.h)
foreach(source ${kernels})
  get_filename_component(name ${source} NAME_WE)
  add_custom_command(OUTPUT ${name}.bc
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/clang++ --target=nvptx64-nvidia-cuda
            -march=sm_80 --cuda-feature=+ptx80 -nogpulib -ffreestanding
            -std=c++17 -fno-exceptions -fno-math-errno -fno-strict-aliasing
            -O2 -Xclang -disable-llvm-passes -I${PROJECT_SOURCE_DIR}/include
            -emit-llvm -c ${source} -o ${name}.bc
    DEPENDS ${source} ${headers}
            ${PROJECT_SOURCE_DIR}/include/weft/Runtime/CUDA.h)
  list(APPEND parts ${name}.bc)
endforeach()
add_custom_command(OUTPUT kernels.bc
  COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-link ${parts} -o kernels.bc
  DEPENDS ${parts})

# Keep these in step with lib/Target/CUDA/PTX.cpp.
add_custom_command(OUTPUT math.bc
  COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-extract --recursive --rglob=.
          "--rfunc=^_Z[34](atan|cos|erf|exp|fmod|log|pow|sin|tanh)(f+|d+)$"
          ${WEFT_LIBCLC} -o math.bc
  DEPENDS ${WEFT_LIBCLC}
  VERBATIM)
add_custom_target(WeftDeviceBitcode DEPENDS kernels.bc math.bc)
