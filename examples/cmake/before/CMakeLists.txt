cmake_minimum_required(VERSION 3.22)
project(squares CUDA)

add_executable(squares squares.cu)
