find_package(Python3 REQUIRED COMPONENTS Interpreter)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

get_filename_component(python_bin_dir "${Python3_EXECUTABLE}" DIRECTORY)
find_program(WEFT_LIT lit HINTS "${python_bin_dir}" REQUIRED)

add_custom_target(check-weft
  COMMAND "${WEFT_LIT}" --succinct --verbose "${CMAKE_CURRENT_BINARY_DIR}"
  COMMENT "Running Weft's tests"
  USES_TERMINAL)
weft_tool(faulty-opt-tool Inputs/FaultyOptTool.cpp)
add_dependencies(check-weft faulty-opt-tool opt-tool weft-run WeftPlugin)

add_subdirectory(Fuzz)
