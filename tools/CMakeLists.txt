if(WEFT_ENABLE_TOOLS)
  weft_library(WeftTools
    common/Console.cpp
    opt-tool/OptTool.cpp
    weft-run/LoadModel.cpp
    weft-run/Prompts.cpp
    weft-run/Timing.cpp
    weft-run/WeftRun.cpp
    LINK WeftCompiler INTERNAL)
  set_property(SOURCE opt-tool/OptTool.cpp weft-run/WeftRun.cpp PROPERTY
    COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

  # The tools, the provider's compiler and Python share one copy of the code.
  add_library(Weft SHARED common/Library.cpp)
  target_include_directories(Weft PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(Weft PRIVATE WeftTools)
  target_link_options(Weft PRIVATE LINKER:-Bsymbolic-functions,-z,defs)
  foreach(tool opt-tool weft-run)
    add_executable(${tool} ${tool}/${tool}.cpp)
    target_link_libraries(${tool} PRIVATE Weft)
  endforeach()
  install(TARGETS opt-tool weft-run RUNTIME DESTINATION bin COMPONENT tools)
  set_target_properties(Weft PROPERTIES EXPORT_NAME Library)
  install(TARGETS Weft EXPORT WeftTargets
    LIBRARY DESTINATION lib COMPONENT tools)

  if(WEFT_HAS_ONNXRUNTIME)
    add_subdirectory(provider)
  endif()
endif()

# A second, static copy of MLIR would not share its host's registries.
if(WEFT_USES_DYLIB)
  add_library(WeftPlugin MODULE plugin/plugin.cpp)
  target_link_libraries(WeftPlugin PRIVATE WeftRegistration)
  target_compile_definitions(WeftPlugin PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
  set_target_properties(WeftPlugin PROPERTIES PREFIX "")
  install(TARGETS WeftPlugin LIBRARY DESTINATION lib COMPONENT tools)
endif()
