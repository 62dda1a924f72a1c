# Traces, the snapshot, the debug mode, and compute-sanitizer.
cudapool_case_program(test_observe debug.cpp snapshot.cpp trace_processes.cpp trace_rows.cpp)
target_compile_options(test_observe PRIVATE -g1)
target_compile_definitions(test_observe PRIVATE PRELOAD_LIBRARY="${CUDAPOOL_PRELOAD_LIBRARY}")

if(CMAKE_CUDA_COMPILER)
  cudapool_test_program(test_overrun overrun.cu NO_SUPPORT)
  target_link_libraries(test_overrun PRIVATE cudapool::cudapool)
  foreach(route linked preload)
    cudapool_add_test(sanitizer.${route} ON gpu TIMEOUT 130
      COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/sanitizer.sh $<TARGET_FILE:test_overrun> ${CUDAPOOL_CLI} ${route})
  endforeach()
else()
  cudapool_skip_test(sanitizer gpu "nvcc was not found")
endif()
