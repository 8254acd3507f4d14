# The helpers that Weft's CMakeLists files are written in.

# libstdc++ 12's own std::stable_sort calls a deprecated function.
add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-deprecated-declarations)
if(WEFT_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(WEFT_ENABLE_FUZZERS)
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined
                      -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
if(LLVM_USE_LINKER)
  add_link_options(-fuse-ld=${LLVM_USE_LINKER})
endif()

# The compiler's time goes into MLIR's and LLVM's own libraries, so more than
# -O1 would only lengthen the build. The runtime sets its own level.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")

# What every part of the compiler, and whatever links one, is built with.
add_library(WeftOptions INTERFACE)
target_compile_features(WeftOptions INTERFACE cxx_std_17)
target_include_directories(WeftOptions INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_include_directories(WeftOptions SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include;${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS}>")
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(WeftOptions INTERFACE -fno-rtti)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  target_compile_options(WeftOptions INTERFACE
    "$<BUILD_INTERFACE:SHELL:-Xclang -fno-pch-timestamp>")
endif()
set_target_properties(WeftOptions PROPERTIES EXPORT_NAME Options)
install(TARGETS WeftOptions EXPORT WeftTargets)

if(WEFT_LINK_DYLIB AND TARGET MLIR AND TARGET LLVM)
  set(WEFT_USES_DYLIB ON)
  target_link_libraries(WeftOptions INTERFACE MLIR LLVM)
else()
  target_link_libraries(WeftOptions INTERFACE
    MLIRControlFlowDialect MLIRFuncTransforms MLIRLinalgDialect MLIRMathDialect
    MLIRMLProgramDialect MLIRParser MLIRPass MLIRSCFTransforms MLIRTransforms)
endif()

if(WEFT_ENABLE_ONNX)
  add_library(Weft::libonnx STATIC IMPORTED)
  set_target_properties(Weft::libonnx PROPERTIES
    IMPORTED_LOCATION ${WEFT_ONNX_ROOT}/lib/libonnx.a
    INTERFACE_LINK_LIBRARIES protobuf::libprotobuf-lite)
  # The precompiled header holds ONNX's, and all libraries share it.
  target_include_directories(WeftOptions SYSTEM INTERFACE
    $<BUILD_INTERFACE:${WEFT_ONNX_ROOT}/include>)
  target_compile_definitions(WeftOptions INTERFACE
    "$<BUILD_INTERFACE:ONNX_ML=1;ONNX_NAMESPACE=onnx>")
endif()

# weft_tablegen(<source.td> <output> <generator flags>...)
function(weft_tablegen source output)
  file(GLOB_RECURSE definitions CONFIGURE_DEPENDS
    ${CMAKE_CURRENT_SOURCE_DIR}/*.td)
  get_filename_component(folder ${source} DIRECTORY)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${folder}/${output}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN} ${includes}
            -I${PROJECT_SOURCE_DIR}/include --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${folder}/${output}
    DEPENDS ${definitions})
  target_sources(WeftGenerated PRIVATE ${folder}/${output})
endfunction()

# weft_library(<name> <sources>... [LINK <libraries>...] [INTERNAL])
# Unless it is internal, WeftName is installed as Weft::Name.
function(weft_library name)
  cmake_parse_arguments(ARG "INTERNAL" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC WeftOptions ${ARG_LINK})
  target_precompile_headers(${name} REUSE_FROM WeftPrecompiled)
  add_dependencies(${name} WeftGenerated)
  set_property(GLOBAL APPEND PROPERTY WEFT_LIBRARIES ${name})
  if(NOT ARG_INTERNAL)
    string(REGEX REPLACE "^Weft" "" exported ${name})
    set_target_properties(${name} PROPERTIES EXPORT_NAME ${exported})
    install(TARGETS ${name} EXPORT WeftTargets
      ARCHIVE DESTINATION lib COMPONENT development)
  endif()
endfunction()

# weft_link_archives(<target>) links Weft's libraries, but not what they need.
function(weft_link_archives target)
  get_property(libraries GLOBAL PROPERTY WEFT_LIBRARIES)
  add_dependencies(${target} ${libraries})
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>")
  target_link_libraries(${target} PRIVATE -Wl,--start-group ${libraries} -Wl,--end-group)
endfunction()

# weft_tool(<name> <sources>...)
function(weft_tool name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE WeftTools)
  target_precompile_headers(${name} REUSE_FROM WeftPrecompiled)
  # The precompiled header is made for position-independent libraries.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
endfunction()

# weft_embed(<source> <macro> <file>) lets a source `.incbin` a file.
function(weft_embed source macro file)
  set_property(SOURCE ${source} APPEND PROPERTY OBJECT_DEPENDS ${file})
  set_property(SOURCE ${source} APPEND
    PROPERTY COMPILE_DEFINITIONS ${macro}="${file}")
endfunction()

# weft_embed_archives(<library> <source> <archives>...) lets a source use
# WEFT_EMBED_ARCHIVE on these parts of the runtime.
function(weft_embed_archives library source)
  add_dependencies(${library} ${ARGN})
  list(TRANSFORM ARGN REPLACE ".+" "${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}/lib\\0.a"
    OUTPUT_VARIABLE files)
  set_property(SOURCE ${source} APPEND PROPERTY OBJECT_DEPENDS ${files})
  set_property(SOURCE ${source} APPEND PROPERTY
    COMPILE_DEFINITIONS WEFT_ARCHIVE_DIR="${CMAKE_ARCHIVE_OUTPUT_DIRECTORY}")
endfunction()
