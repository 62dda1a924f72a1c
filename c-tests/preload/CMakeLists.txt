# Tests of libcudapool_preload.so and `cudapool run`.

cudapool_test_program(preload_cases
  answers.cpp captures.cpp contexts.cpp forks.cpp ipc.cpp kinds.cpp lookups.cpp memory_pools.cpp pointers.cpp
  pressure.cpp spill.cpp summary.cpp trusted_streams.cpp unpooled.cpp)
cudapool_add_cases(preload_cases)
get_directory_property(cases TESTS)
set_property(TEST ${cases} APPEND PROPERTY ENVIRONMENT
  LD_PRELOAD=${CUDAPOOL_PRELOAD_LIBRARY} CUDAPOOL_TEST_PRELOAD=1 CUDAPOOL_SIM_DLSYM_IN_INIT=1)

# preload_script(<name> <places> <script> <argument>... [SERIAL])
function(preload_script name places script)
  cudapool_add_test(preload_${name} ON ${places} ENV CLI=${CUDAPOOL_CLI} PRELOAD=${CUDAPOOL_PRELOAD_LIBRARY}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
endfunction()

# Programs that know nothing of the pool.
foreach(client loading_client linked_client linked_in_client)
  cudapool_test_program(${client} client.c NO_SUPPORT)
  add_dependencies(${client} cudapool_binaries)
  set(${client} $<TARGET_FILE:${client}>)
endforeach()
target_compile_definitions(loading_client PRIVATE LOAD_DRIVER)
target_compile_definitions(linked_in_client PRIVATE LOAD_DRIVER)
target_link_libraries(linked_in_client PRIVATE cudapool::preload)
# The simulated driver stands in at link time only.
target_link_libraries(linked_client PRIVATE ${CUDAPOOL_SIM_DIR}/libcuda.so.1)
set_target_properties(linked_client PROPERTIES SKIP_BUILD_RPATH TRUE)

cudapool_test_program(chain chain.c NO_SUPPORT)
target_link_options(chain PRIVATE LINKER:--no-as-needed)
foreach(link 1 2 3)
  add_library(chain_link${link} SHARED chain_link.c)
  target_compile_definitions(chain_link${link} PRIVATE LINK=${link})
  target_link_libraries(chain_link${link} PRIVATE cudapool_test_flags)
  target_link_libraries(chain PRIVATE chain_link${link})
endforeach()

set(anywhere "sim;gpu")
preload_script(pools_a_loaded_driver "${anywhere}" loading.sh pools ${loading_client})
preload_script(pools_a_linked_driver "${anywhere}" loading.sh pools_linked_client ${linked_client} ${loading_client})
preload_script(pools_when_linked_in sim loading.sh pools_when_linked_in ${linked_in_client})
foreach(case finds_the_library_by_a_relative_link says_when_the_library_is_missing)
  preload_script(${case} sim loading.sh ${case} ${loading_client})
endforeach()
foreach(case keeps_other_libraries_lookups is_silent_without_cuda is_silent_in_python registers_for_the_barrier_at_once)
  preload_script(${case} host loading.sh ${case} $<TARGET_FILE:chain>)
endforeach()

foreach(case
    sets_options refuses_bad_arguments passes_arguments_and_input keeps_an_existing_preload
    runs_from_a_folder_with_a_space passes_on_the_exit_status passes_on_signals says_when_it_saw_nothing
    prints_the_summary_after_a_signal pools_child_processes traces_where_it_was_started traces_nothing_when_off
    names_a_misspelt_variable warns_of_a_switch_with_no_effect simulates)
  preload_script(run_${case} sim run.sh ${case} ${loading_client})
endforeach()
preload_script(run_pools_each_mpi_rank "${anywhere}" run.sh pools_each_mpi_rank ${loading_client})

set(linear_kinds device,managed,pinned,write-combined)
preload_script(keeps_the_drivers_answers "${anywhere}"
  compare.sh ${linear_kinds} $<TARGET_FILE:preload_cases> print_answers)

set(libraries python3 ${CMAKE_CURRENT_SOURCE_DIR}/libraries.py)
preload_script(keeps_library_results gpu compare.sh device ${libraries} uncached)
preload_script(keeps_library_graph_results gpu compare.sh device ${libraries} graph)
preload_script(makes_room_for_libraries gpu compare.sh device ${libraries} crowded SERIAL)

if(CMAKE_CUDA_COMPILER)
  cudapool_test_program(static_runtime runtime.cu NO_SUPPORT)
  # PyPI's toolkit has only the versioned file.
  string(REGEX MATCH "^[0-9]+" cuda_major ${CMAKE_CUDA_COMPILER_VERSION})
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH nvcc_dir)
  find_library(cudart NAMES cudart libcudart.so.${cuda_major}
    HINTS ${nvcc_dir}/../lib64 ${nvcc_dir}/../lib ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} NO_CACHE)
endif()
if(cudart)
  # This build also uses per-thread default streams, and so the driver's _ptsz calls.
  cudapool_test_program(shared_runtime runtime.cu NO_SUPPORT)
  target_compile_options(shared_runtime PRIVATE --default-stream=per-thread)
  target_link_libraries(shared_runtime PRIVATE ${cudart})
  cmake_path(GET cudart PARENT_PATH cudart_dir)
  set_target_properties(shared_runtime PROPERTIES CUDA_RUNTIME_LIBRARY None BUILD_RPATH ${cudart_dir})
endif()
foreach(program static_runtime shared_runtime)
  if(TARGET ${program})
    preload_script(pools_the_${program} gpu compare.sh ${linear_kinds},array $<TARGET_FILE:${program}>)
    preload_script(keeps_the_${program}s_results_untraced gpu loading.sh keeps_results_untraced $<TARGET_FILE:${program}>)
  else()
    cudapool_skip_test(preload_pools_the_${program} gpu "nvcc or that CUDA runtime was not found")
  endif()
endforeach()
if(CMAKE_CUDA_COMPILER)
  cudapool_test_program(graph_nodes_and_pool_ipc graph_nodes_and_pool_ipc.cu NO_SUPPORT)
  preload_script(keeps_graph_nodes_and_pool_ipc gpu compare.sh device $<TARGET_FILE:graph_nodes_and_pool_ipc>)
  cudapool_test_program(large_sort large_sort.cu NO_SUPPORT)
  preload_script(spills_a_large_sort gpu large_sort.sh $<TARGET_FILE:large_sort>)
else()
  cudapool_skip_test(preload_spills_a_large_sort gpu "nvcc was not found")
  cudapool_skip_test(preload_keeps_graph_nodes_and_pool_ipc gpu "nvcc was not found")
endif()
preload_script(keeps_pytorchs_async_backend gpu compare.sh device python3 ${CMAKE_CURRENT_SOURCE_DIR}/async_backend.py)

add_subdirectory(neighbours)
