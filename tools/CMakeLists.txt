if(WEFT_ENABLE_TOOLS)
  weft_library(WeftTools common/Console.cpp opt-tool/OptTool.cpp
    LINK WeftCompiler INTERNAL)
  set_property(SOURCE opt-tool/OptTool.cpp weft-run/weft-run.cpp PROPERTY
    COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
  weft_tool(opt-tool opt-tool/opt-tool.cpp)
  weft_tool(weft-run weft-run/CodeCache.cpp weft-run/LoadModel.cpp
    weft-run/Prompts.cpp weft-run/Timing.cpp weft-run/weft-run.cpp)
  install(TARGETS opt-tool weft-run RUNTIME DESTINATION bin COMPONENT tools)
endif()

# A second, static copy of MLIR would not share its host's registries.
if(WEFT_USES_DYLIB)
  add_library(WeftPlugin MODULE plugin/plugin.cpp)
  target_link_libraries(WeftPlugin PRIVATE WeftRegistration)
  target_compile_definitions(WeftPlugin PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
  set_target_properties(WeftPlugin PROPERTIES PREFIX "")
  install(TARGETS WeftPlugin LIBRARY DESTINATION lib COMPONENT tools)
endif()
