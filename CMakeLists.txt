cmake_minimum_required(VERSION 3.22...4.0)

file(READ Cargo.toml manifest)
string(REGEX MATCH "\nversion = \"([0-9.]+)\"" _ "${manifest}")
project(cudapool VERSION ${CMAKE_MATCH_1} DESCRIPTION "A caching allocator for CUDA memory" LANGUAGES C)

option(CUDAPOOL_BUILD_TESTS "Build the C, C++ and CUDA tests" ${PROJECT_IS_TOP_LEVEL})
option(CUDAPOOL_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(CUDAPOOL_WHEEL "Build the native part of the Python package" OFF)
set(CUDAPOOL_PREBUILT "" CACHE PATH "Take cargo's outputs from this folder instead of running cargo")
set(CUDAPOOL_VENDOR_DIR "" CACHE PATH "Build offline, with the crates that `cargo vendor` put in this folder")

# The build tree is laid out like an installed one, so the command finds the libraries in both.
set(CUDAPOOL_LIBRARY_DIR "${PROJECT_BINARY_DIR}/lib")
set(CUDAPOOL_PRELOAD_LIBRARY "${CUDAPOOL_LIBRARY_DIR}/libcudapool_preload.so")
set(CUDAPOOL_SIM_DIR "${CUDAPOOL_LIBRARY_DIR}/cudapool/sim")
set(CUDAPOOL_CLI "${PROJECT_BINARY_DIR}/bin/cudapool")

include(cmake/binaries.cmake)
include(cmake/cudapool-targets.cmake)
cudapool_import_targets("${CUDAPOOL_LIBRARY_DIR}" "${PROJECT_SOURCE_DIR}/include" GLOBAL)
add_dependencies(cudapool::cudapool cudapool_binaries)
add_dependencies(cudapool::preload cudapool_binaries)

if(CUDAPOOL_BUILD_TESTS)
  enable_language(CXX)
  include(cmake/toolkit.cmake)
  enable_testing()
  add_subdirectory(c-tests)
endif()

if(CUDAPOOL_INSTALL)
  include(cmake/install.cmake)
endif()

if(CUDAPOOL_WHEEL)
  add_subdirectory(python/bridge)
elseif(CUDAPOOL_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/packages.cmake)
endif()
