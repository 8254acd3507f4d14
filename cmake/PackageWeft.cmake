# `cpack` in the build folder makes a Debian package of the component `tools`.
if(NOT WEFT_ENABLE_TOOLS OR NOT CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  return()
endif()

install(FILES ${PROJECT_SOURCE_DIR}/LICENSE
  DESTINATION share/doc/weft RENAME copyright COMPONENT tools)

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};Weft;tools;/")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE
  GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_CONTACT "Weft maintainers" CACHE STRING
  "The Maintainer field of the Debian package")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "MLIR compiler for transformer graphs")
set(CPACK_PACKAGE_DESCRIPTION
"opt-tool reads an ONNX model, fuses its attention, norms and linear layers,
and writes MLIR, ONNX or a native library. weft-run runs the result on the
CPU. WeftPlugin.so adds the dialect and its passes to mlir-opt.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The tools start ld.lld to make native code.
set(CPACK_DEBIAN_PACKAGE_DEPENDS lld-${LLVM_VERSION_MAJOR})
set(CPACK_DEBIAN_PACKAGE_SUGGESTS mlir-${LLVM_VERSION_MAJOR}-tools)

# Only mpirun makes weft-run load MPI. An entry without a package keeps
# dpkg-shlibdeps from requiring it.
if(TARGET WeftMPI)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS openmpi-bin)
  set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_BINARY_DIR}/OptionalMPI.cmake)
  file(WRITE ${CPACK_PRE_BUILD_SCRIPTS} [[
if(CPACK_GENERATOR STREQUAL "DEB")
  file(WRITE "${CPACK_TEMPORARY_DIRECTORY}/debian/shlibs.local" "libmpi 40\n")
endif()
]])
endif()

include(CPack)
