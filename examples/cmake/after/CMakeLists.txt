cmake_minimum_required(VERSION 3.22)
project(squares CUDA)

find_package(cudapool REQUIRED)
add_executable(squares squares.cu)
target_link_libraries(squares PRIVATE cudapool::cudapool)
