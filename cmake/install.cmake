# A relocatable tree: nothing in it names the prefix.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(generated "${PROJECT_BINARY_DIR}/install")
set(config_dir "${CMAKE_INSTALL_LIBDIR}/cmake/cudapool")
set(pkgconfig_dir "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
file(MAKE_DIRECTORY "${generated}")

# For its install_prep targets, CMake 4.5 needs to be told which target makes the binaries.
set(after_build "")
if(CMAKE_VERSION VERSION_GREATER_EQUAL 4.5)
  set(after_build BUILD_DEPENDS cudapool_binaries)
endif()

if(CUDAPOOL_WHEEL)
  # A wheel turns links into copies, and a second copy of the library could be loaded as a second pool.
  set(library_name libcudapool.so.0)
  file(WRITE "${generated}/libcudapool.so" "INPUT(libcudapool.so.0)\n")
  install(FILES "${generated}/libcudapool.so" TYPE LIB)
else()
  set(library_name libcudapool.so.${PROJECT_VERSION})
  file(CREATE_LINK ${library_name} "${generated}/libcudapool.so.0" SYMBOLIC)
  install(FILES "${generated}/libcudapool.so.0" "${CUDAPOOL_LIBRARY_DIR}/libcudapool.so" TYPE LIB)
endif()
install(FILES "${CUDAPOOL_LIBRARY_DIR}/libcudapool.so.0" TYPE LIB RENAME ${library_name} ${after_build})
install(FILES "${CUDAPOOL_PRELOAD_LIBRARY}" TYPE LIB ${after_build})
install(PROGRAMS "${CUDAPOOL_CLI}" TYPE BIN ${after_build})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE-APACHE LICENSE-MIT DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/cudapool")
install(FILES crates/cli/page/uplot/LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/doc/cudapool" RENAME LICENSE-uPlot)

# No loader searches this folder, so the simulated driver is never mistaken for the real one.
install(FILES "${CUDAPOOL_SIM_DIR}/libcuda.so.1" DESTINATION "${CMAKE_INSTALL_LIBDIR}/cudapool/sim" ${after_build})

configure_package_config_file(cmake/cudapool-config.cmake.in "${generated}/cudapool-config.cmake"
  INSTALL_DESTINATION "${config_dir}"
  PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file("${generated}/cudapool-config-version.cmake" COMPATIBILITY SameMajorVersion)
install(FILES "${generated}/cudapool-config.cmake" "${generated}/cudapool-config-version.cmake" cmake/cudapool-targets.cmake
  DESTINATION "${config_dir}")

file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/cudapool.pc.in "${generated}/cudapool.pc" @ONLY)
install(FILES "${generated}/cudapool.pc" DESTINATION "${pkgconfig_dir}")
