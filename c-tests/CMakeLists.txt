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

add_library(cudapool_test_support STATIC
  support/check.cpp support/driver.cpp support/heap.cpp support/main.cpp support/process.cpp support/work.cpp)
target_include_directories(cudapool_test_support PUBLIC . ../crates/sim/include)
target_link_libraries(cudapool_test_support PUBLIC cudapool::cudapool cudapool_test_flags)

function(cudapool_case_program target)
  cudapool_test_program(${target} ${ARGN})
  cudapool_add_cases(${target} OLD_DRIVER)
endfunction()

cudapool_case_program(test_hazards
  hazards/bad_input.cpp hazards/contexts.cpp
  hazards/devices.cpp hazards/graphs.cpp hazards/guest.cpp hazards/life_cycle.cpp hazards/locks.cpp
  hazards/no_gpu.cpp hazards/overlaps.cpp hazards/running_out.cpp hazards/scratch.cpp hazards/streams.cpp
  hazards/waiting.cpp)
cudapool_case_program(test_static_lifetime hazards/static_lifetime.cpp)
cudapool_case_program(test_pool
  pool/arrays.cpp pool/footprint.cpp pool/kinds.cpp pool/labels.cpp pool/limits.cpp pool/ownership.cpp
  pool/pages.cpp pool/spill.cpp pool/statistics.cpp pool/zero.cpp)
cudapool_case_program(test_toolkit pool/toolkit.cpp)
cudapool_case_program(test_tuned_path pool/tuned_path.cpp)
cudapool_case_program(test_per_thread header/per_thread.cpp)
cudapool_case_program(test_stress
  control/machine.cpp stress/bounds.cpp stress/fault_sweep.cpp stress/fault_sweep_outside.cpp
  stress/fuzz_control.cpp stress/fuzz_sharing.cpp stress/races.cpp stress/random.cpp)
cudapool_test_program(test_shared_card control/machine.cpp stress/shared_card/soak.cpp)
cudapool_add_cases(test_shared_card)
set_source_files_properties(control/machine.cpp PROPERTIES COMPILE_DEFINITIONS CLI="${CUDAPOOL_CLI}")
target_compile_definitions(test_shared_card PRIVATE CLI="${CUDAPOOL_CLI}")
get_directory_property(slow TESTS)
list(FILTER slow INCLUDE REGEX "each_call_.*_in_turn|shared_card_soak")
set_tests_properties(${slow} PROPERTIES TIMEOUT 300)
foreach(switch DEBUG DISABLE EXCLUSIVE)
  string(TOLOWER random.${switch} name)
  set(run ON sim COMMAND test_stress random 20000 ENV CUDAPOOL_${switch}=1 CUDAPOOL_DEBUG_FAIL=1)
  cudapool_add_test(${name} ${run})
  cudapool_add_test(${name}.checked ${run} CHECKED)
endforeach()
cudapool_add_valgrind_test(random test_stress random 5000)
cudapool_add_valgrind_test(races test_stress races 1000)

cudapool_add_valgrind_test(library_reads_a_dangling_name test_hazards library_reads_a_dangling_name)
set_tests_properties(sim.library_reads_a_dangling_name.valgrind PROPERTIES
  PASS_REGULAR_EXPRESSION "Invalid read.*pool_scope_push")

if(CMAKE_CUDA_COMPILER)
  cudapool_case_program(test_kernels cuda/kernels.cu)
  target_compile_options(test_kernels PRIVATE --default-stream=per-thread)
  cudapool_case_program(test_soak cuda/soak.cu)
else()
  cudapool_skip_test(kernels gpu "nvcc was not found")
endif()

cudapool_test_program(test_c99 header/c99.c NO_SUPPORT)
target_compile_options(test_c99 PRIVATE -pedantic-errors)
target_compile_definitions(test_c99 PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")
target_link_libraries(test_c99 PRIVATE cudapool::cudapool)
cudapool_add_test(c99 ON sim gpu COMMAND test_c99)

# Only built: docs/report.md tells readers to run it.
cudapool_test_program(example_train ../examples/report/train.c NO_SUPPORT)
target_link_libraries(example_train PRIVATE cudapool::cudapool)

if(CUDAPOOL_CUDA_INCLUDE_DIR)
  set(compile -fsyntax-only -Wall -Wextra -Werror -pedantic -I${PROJECT_SOURCE_DIR}/include
    -isystem ${CUDAPOOL_CUDA_INCLUDE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/header/with_cuda.c)
  foreach(variant CUDA_FIRST CUDAPOOL_FIRST CUDA_API_PER_THREAD_DEFAULT_STREAM)
    string(TOLOWER header_with_cuda.${variant} name)
    cudapool_add_test(${name}.c99 ON host COMMAND ${CMAKE_C_COMPILER} -std=c99 -D${variant} ${compile})
    cudapool_add_test(${name}.cpp ON host COMMAND ${CMAKE_CXX_COMPILER} -xc++ -D${variant} ${compile})
  endforeach()
else()
  cudapool_skip_test(header_with_cuda host "CUDA's headers were not found")
endif()

add_subdirectory(observe)
add_subdirectory(preload)
add_subdirectory(control)
add_subdirectory(differential)
add_subdirectory(cpp)
