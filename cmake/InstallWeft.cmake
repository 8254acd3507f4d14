# What `cmake --install` adds to the targets that install themselves.
include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/weft
                  ${PROJECT_BINARY_DIR}/include/weft
  DESTINATION include COMPONENT development
  FILES_MATCHING PATTERN "*.h" PATTERN "*.td" PATTERN "*.inc"
  PATTERN "*.def" PATTERN CMakeFiles EXCLUDE)
if(WEFT_ENABLE_ONNX)
  install(FILES ${WEFT_ONNX_ROOT}/lib/libonnx.a
    DESTINATION lib/weft COMPONENT development)
endif()

set(config_dir lib/cmake/Weft)
install(EXPORT WeftTargets NAMESPACE Weft::
  DESTINATION ${config_dir} COMPONENT development)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/WeftConfig.cmake.in
  WeftConfig.cmake INSTALL_DESTINATION ${config_dir})
write_basic_package_version_file(WeftConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/WeftConfig.cmake
              ${PROJECT_BINARY_DIR}/WeftConfigVersion.cmake
  DESTINATION ${config_dir} COMPONENT development)
