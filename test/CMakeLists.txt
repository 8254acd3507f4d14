find_package(Python3 REQUIRED COMPONENTS Interpreter)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

get_filename_component(python_bin_dir "${Python3_EXECUTABLE}" DIRECTORY)
find_program(WEFT_LIT lit HINTS "${python_bin_dir}" REQUIRED)

add_custom_target(check-weft
  COMMAND "${WEFT_LIT}" --succinct --verbose "${CMAKE_CURRENT_BINARY_DIR}"
  COMMENT "Running Weft's tests"
  USES_TERMINAL)
weft_tool(test-opt-tool Inputs/TestOptTool.cpp)
add_executable(test-compile-from-c Integration/Inputs/compile.c)
target_link_libraries(test-compile-from-c PRIVATE WeftCompiler)
add_dependencies(check-weft test-compile-from-c test-opt-tool opt-tool weft-run
                 WeftPlugin)

add_subdirectory(Fuzz)
