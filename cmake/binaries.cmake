# The target cudapool_binaries: runs cargo, unless its outputs are given, and copies them into the build tree.

set(cargo_names libcudapool.so libcudapool_preload.so)
set(binaries "${CUDAPOOL_LIBRARY_DIR}/libcudapool.so.0" "${CUDAPOOL_PRELOAD_LIBRARY}")
set(cargo_packages --package cudapool --package cudapool-preload)
file(MAKE_DIRECTORY "${CUDAPOOL_LIBRARY_DIR}")
file(CREATE_LINK libcudapool.so.0 "${CUDAPOOL_LIBRARY_DIR}/libcudapool.so" SYMBOLIC)

# A project that only links us is spared compiling the command and the simulated driver.
if(CUDAPOOL_BUILD_TESTS OR CUDAPOOL_INSTALL)
  list(APPEND cargo_names libcudapool_sim.so cudapool)
  list(APPEND binaries "${CUDAPOOL_SIM_DIR}/libcuda.so.1" "${CUDAPOOL_CLI}")
  set(cargo_packages --workspace)
  file(MAKE_DIRECTORY "${CUDAPOOL_SIM_DIR}" "${PROJECT_BINARY_DIR}/bin")
  file(CREATE_LINK libcuda.so.1 "${CUDAPOOL_SIM_DIR}/libcuda.so" SYMBOLIC)
endif()

if(CUDAPOOL_PREBUILT)
  set(cargo_output_dir "${CUDAPOOL_PREBUILT}")
  set(steps "")
else()
  include("${CMAKE_CURRENT_LIST_DIR}/cargo.cmake")
  set(steps COMMAND ${cargo_build} ${cargo_packages})
endif()

foreach(name binary IN ZIP_LISTS cargo_names binaries)
  list(APPEND steps COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${cargo_output_dir}/${name}" "${binary}")
endforeach()

# Runs on every build, since only cargo knows what is stale. An unchanged file keeps its date, so nothing relinks.
add_custom_target(cudapool_binaries ALL ${steps}
  BYPRODUCTS ${binaries}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Updating cudapool's binaries"
  USES_TERMINAL VERBATIM)
