function(weft_tool name)
  add_executable(${name} ${name}/${name}.cpp)
  target_link_libraries(${name} PRIVATE WeftDriver)
  target_precompile_headers(${name} REUSE_FROM WeftPrecompiled)
  # The precompiled header is made for position-independent libraries.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
endfunction()

weft_tool(opt-tool)
weft_tool(weft-run)
