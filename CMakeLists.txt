cmake_minimum_required(VERSION 3.20)
project(Weft VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# The build folder has the layout of an installation.
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a warning" ON)
option(WEFT_ENABLE_ONNX "Build the ONNX importer and writer" ON)
option(WEFT_ENABLE_CPU "Build the CPU back end, which needs Clang" ON)
option(WEFT_ENABLE_CUDA "Build the CUDA back end, if libclc is found" ON)
option(WEFT_ENABLE_MPI "Let weft-run use MPI, if that is found" ON)
option(WEFT_ENABLE_TESTS "Configure the tests, which need the tools" ON)
option(WEFT_ENABLE_FUZZERS "Build with sanitizers, for utils/fuzz.sh" OFF)
option(WEFT_LINK_DYLIB "Link MLIR's shared library, if it has one" ON)
set(WEFT_ONNX_ROOT "" CACHE PATH "Where cmake/onnx installed ONNX")
set(WEFT_ONNXRUNTIME_HEADERS "" CACHE PATH
  "The headers of ONNX Runtime 1.24 or later, for the provider and --verify")

if(WEFT_ENABLE_CPU AND NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "Weft's CPU kernels use Clang's vector extensions. "
    "Choose clang++, or set WEFT_ENABLE_CPU=OFF.")
endif()
if(WEFT_ENABLE_ONNX AND NOT EXISTS "${WEFT_ONNX_ROOT}/lib/libonnx.a")
  message(FATAL_ERROR "Set WEFT_ONNX_ROOT to where cmake/onnx was installed "
    "(utils/setup.sh does that), or set WEFT_ENABLE_ONNX=OFF.")
endif()
if(WEFT_ENABLE_ONNX AND WEFT_ENABLE_CPU)
  set(WEFT_ENABLE_TOOLS ON)
endif()

if(EXISTS "${WEFT_ONNXRUNTIME_HEADERS}/onnxruntime_ep_c_api.h")
  set(WEFT_HAS_ONNXRUNTIME ON)
endif()

find_package(MLIR REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Weft needs MLIR 22, and found ${LLVM_PACKAGE_VERSION}")
endif()
if(WEFT_ENABLE_ONNX)
  find_package(Protobuf REQUIRED)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(AddWeft)

# libclc has the mathematical functions that a GPU lacks.
if(WEFT_ENABLE_CUDA AND WEFT_ENABLE_CPU)
  find_file(WEFT_LIBCLC nvptx64--.bc PATH_SUFFIXES lib/clc share/clc)
  if(WEFT_LIBCLC AND WEFT_USES_DYLIB AND "NVPTX" IN_LIST LLVM_TARGETS_TO_BUILD)
    set(WEFT_HAS_CUDA ON)
  else()
    message(WARNING "The CUDA back end is left out. It needs libclc 22, and "
      "MLIR's shared library with the NVPTX target.")
  endif()
endif()

add_subdirectory(include/weft)
add_subdirectory(lib)
add_subdirectory(tools)
if(WEFT_ENABLE_TOOLS AND WEFT_ENABLE_TESTS)
  add_subdirectory(test)
endif()
include(InstallWeft)
include(PackageWeft)
