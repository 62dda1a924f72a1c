# Looks for the CUDA toolkit, which only tests need. Enables the CUDA language if there is an nvcc, and sets
# CUDAPOOL_CUDA_INCLUDE_DIR to the folder of cuda.h, or to nothing.

# PyPI's nvcc looks for its libraries in lib64, but they are in lib.
find_program(nvcc nvcc NO_CACHE)
cmake_path(SET nvcc_libraries NORMALIZE "${nvcc}/../../lib")
if(EXISTS "${nvcc_libraries}/libcudart_static.a")
  set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} -L${nvcc_libraries}")
endif()

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
else()
  message(STATUS "cudapool: nvcc was not found, so the CUDA tests will be skipped")
endif()

find_path(CUDAPOOL_CUDA_H_DIR cuda.h
  HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} "$ENV{CUDA_HOME}/include" "$ENV{CUDA_PATH}/include"
  PATHS /usr/local/cuda/include
  DOC "The folder of cuda.h")
set(CUDAPOOL_CUDA_INCLUDE_DIR "")
if(CUDAPOOL_CUDA_H_DIR)
  set(CUDAPOOL_CUDA_INCLUDE_DIR "${CUDAPOOL_CUDA_H_DIR}")
endif()
