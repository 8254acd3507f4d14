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

# The plugin takes MLIR from its host, whose registries it must share.
if(WEFT_USES_DYLIB)
  add_library(WeftPlugin MODULE plugin/plugin.cpp)
  foreach(property INCLUDE_DIRECTORIES COMPILE_OPTIONS)
    set_property(TARGET WeftPlugin APPEND PROPERTY ${property}
      $<TARGET_PROPERTY:WeftOptions,INTERFACE_${property}>)
  endforeach()
  target_include_directories(WeftPlugin SYSTEM PRIVATE
    $<TARGET_PROPERTY:WeftOptions,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
  weft_link_archives(WeftPlugin)
  target_compile_definitions(WeftPlugin PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
  set_target_properties(WeftPlugin PROPERTIES PREFIX "")
  install(TARGETS WeftPlugin LIBRARY DESTINATION lib COMPONENT tools)
endif()
