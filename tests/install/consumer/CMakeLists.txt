# A user's C-only project. FROM_GIT or FROM_FOLDER chooses a route other than find_package.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(FROM_GIT)
  include(FetchContent)
  FetchContent_Declare(cudapool GIT_REPOSITORY "${FROM_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(cudapool)
elseif(FROM_FOLDER)
  add_subdirectory("${FROM_FOLDER}" cudapool)
else()
  find_package(cudapool ${WANTED_VERSION} REQUIRED)
endif()

# As on Ubuntu, where the linker drops libraries that look unused.
add_link_options(LINKER:--as-needed)

add_executable(linked linked.c)
target_link_libraries(linked PRIVATE cudapool::cudapool)

# Like a program on CUDA's shared runtime, this one names no symbol that the preload has.
file(WRITE "${PROJECT_BINARY_DIR}/empty.c" "int main(void) { return 0; }")
add_executable(indirect "${PROJECT_BINARY_DIR}/empty.c")
target_link_libraries(indirect PRIVATE cudapool::preload)

add_executable(interposed unmodified.c)
target_link_libraries(interposed PRIVATE cudapool::preload ${CMAKE_DL_LIBS})
