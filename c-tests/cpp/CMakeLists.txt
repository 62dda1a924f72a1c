# The tests of include/cudapool/. The first program sees none of CUDA's headers.
cudapool_test_program(cpp_headers
  arrays.cpp buffers.cpp containers.cpp default_stream.cpp default_stream_per_thread.cpp
  mirrors.cpp observing.cpp ownership.cpp tensors.cpp)
# Not as system headers, whose warnings would be hidden.
set_target_properties(cpp_headers PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
cudapool_add_cases(cpp_headers)

function(skip_cpp_test name reason)
  cudapool_add_test(${name} ON gpu COMMAND sh -c "echo '${reason}' && exit 77")
endfunction()

if(NOT CMAKE_CUDA_COMPILER)
  foreach(name cpp_thrust cpp_redirect cpp_rmm)
    skip_cpp_test(${name} "there is no nvcc")
  endforeach()
  return()
endif()

cudapool_test_program(cpp_thrust thrust.cu)
cudapool_add_cases(cpp_thrust)

# For programs that the host compiler builds. Headers given after the target come before the toolkit's.
find_library(CUDAPOOL_STATIC_RUNTIME cudart_static REQUIRED
  HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} "${CUDAPOOL_CUDA_INCLUDE_DIR}/../lib")
function(use_cuda_runtime target)
  target_include_directories(${target} SYSTEM PRIVATE ${ARGN} ${CUDAPOOL_CUDA_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${CUDAPOOL_STATIC_RUNTIME} rt)
endfunction()

cudapool_test_program(cpp_redirect redirect.cpp redirect_legacy.c)
use_cuda_runtime(cpp_redirect)
cudapool_add_cases(cpp_redirect)

file(GLOB rmm_wheels "${PROJECT_SOURCE_DIR}/.stage/peers/*.whl")
if(NOT rmm_wheels)
  skip_cpp_test(cpp_rmm "there is no RMM: bench/fetch-peers downloads it")
  return()
endif()
set(peers "${CMAKE_CURRENT_BINARY_DIR}/peers")
foreach(wheel IN LISTS rmm_wheels)
  file(ARCHIVE_EXTRACT INPUT "${wheel}" DESTINATION "${peers}")
endforeach()
cudapool_test_program(cpp_rmm rmm.cpp)
set_target_properties(cpp_rmm PROPERTIES CXX_STANDARD 20)
use_cuda_runtime(cpp_rmm "${peers}/librmm/include" "${peers}/librmm/include/rapids" "${peers}/rapids_logger/include")
# librmm.so finds the logger only if the program has already loaded it.
target_link_options(cpp_rmm PRIVATE LINKER:--no-as-needed)
target_link_libraries(cpp_rmm PRIVATE
  "${peers}/librmm/lib64/librmm.so" "${peers}/rapids_logger/lib64/librapids_logger.so")
cudapool_add_cases(cpp_rmm)

cudapool_test_program(cpp_resource_alone resource_alone.cpp)
use_cuda_runtime(cpp_resource_alone "${peers}/librmm/include" "${peers}/librmm/include/rapids")
cudapool_add_cases(cpp_resource_alone)
