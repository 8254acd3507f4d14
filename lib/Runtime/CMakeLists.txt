# These archives are embedded in the compiler, which links them into each model.
function(weft_runtime_library name)
  cmake_parse_arguments(ARG "" "" "OPTIONS" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${name} PRIVATE -O2 -fno-exceptions -fno-rtti
    -fno-math-errno -fvisibility=hidden ${ARG_OPTIONS})
  # The helpers would come from a static library, which users may not have.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    target_compile_options(${name} PRIVATE -mno-outline-atomics)
  endif()
endfunction()

file(GLOB kernels CONFIGURE_DEPENDS CPU/Kernels/*.cpp)

function(weft_kernels family lanes registers)
  weft_runtime_library(WeftKernels${family} ${kernels}
    OPTIONS -DWEFT_LANES=${lanes} -DWEFT_REGISTERS=${registers} ${ARGN})
endfunction()

weft_runtime_library(WeftRuntime
  Core/Builtins.cpp Core/DLPack.cpp Core/Inputs.cpp Core/Memory.cpp
  Core/Pipeline.cpp Core/Ranks.cpp Core/Session.cpp Core/Staging.cpp)
weft_runtime_library(WeftRuntimeCPU
  CPU/Cores.cpp CPU/Crowding.cpp CPU/Device.cpp CPU/Host.cpp
  CPU/ThreadPool.cpp)

# Keep these in step with lib/Target/CPU/KernelFamilies.cpp.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  weft_kernels(AVX512 16 32 -march=x86-64-v4 -mprefer-vector-width=512)
  weft_kernels(AVX2 8 16 -march=x86-64-v3)
  weft_kernels(Baseline 4 16)
  set(families AVX512 AVX2 Baseline)
else()
  weft_kernels(Baseline 4 32)
  set(families Baseline)
endif()
list(TRANSFORM families PREPEND WeftKernels)
set(WEFT_CPU_ARCHIVES WeftRuntimeCPU ${families} PARENT_SCOPE)

if(WEFT_HAS_CUDA)
  add_subdirectory(CUDA)
endif()
