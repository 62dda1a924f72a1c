# The C, C++ and CUDA tests. support/register.cmake describes the functions used here.
include(support/register.cmake)
find_package(Threads REQUIRED)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)

# Tests wait for the driver, not for their own code, and they build much faster unoptimised.
add_library(cudapool_test_flags INTERFACE)
target_compile_options(cudapool_test_flags INTERFACE
  "$<$<COMPILE_LANGUAGE:C,CXX>:-O0;-Wall;-Wextra;-Werror>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-O0,-Wall,-Wextra,-Werror>")
target_link_libraries(cudapool_test_flags INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

add_library(cudapool_test_support STATIC support/check.cpp support/driver.cpp support/main.cpp)
target_include_directories(cudapool_test_support PUBLIC .)
target_link_libraries(cudapool_test_support PUBLIC cudapool::cudapool cudapool_test_flags)

foreach(part preload cpp)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${part}/CMakeLists.txt)
    add_subdirectory(${part})
  endif()
endforeach()
