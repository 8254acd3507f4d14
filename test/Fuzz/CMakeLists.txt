# Without WEFT_ENABLE_FUZZERS these are only known to clang-tidy.
foreach(reader Onnx Safetensors Npy)
  string(TOLOWER fuzz-${reader} name)
  add_executable(${name} EXCLUDE_FROM_ALL
    Fuzzers.cpp ${PROJECT_SOURCE_DIR}/lib/Run/Npy.cpp)
  target_compile_definitions(${name} PRIVATE WEFT_FUZZ_READER=read${reader})
  target_link_libraries(${name} PRIVATE WeftImport)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
