# The preload beside other libraries that use the driver's names.

# neighbour(<target> <PROGRAM|SHARED> <source> [<library>...]) keeps the libraries in order, used or not.
# The variable of the target's name then holds its file.
function(neighbour target type source)
  if(type STREQUAL "PROGRAM")
    add_executable(${target} ${source})
  else()
    add_library(${target} SHARED ${source})
  endif()
  add_dependencies(${target} cudapool_binaries)
  target_link_options(${target} PRIVATE LINKER:--no-as-needed)
  target_link_libraries(${target} PRIVATE ${ARGN} cudapool_test_flags)
  set_target_properties(${target} PROPERTIES SKIP_BUILD_RPATH TRUE)
  # The simulated driver stands in at link time only, so its folder must not be searched.
  target_link_options(${target} PRIVATE LINKER:-rpath,${CMAKE_CURRENT_BINARY_DIR})
  set(${target} $<TARGET_FILE:${target}> PARENT_SCOPE)
endfunction()

set(driver ${CUDAPOOL_SIM_DIR}/libcuda.so.1)
neighbour(plugin_host PROGRAM host.c)

foreach(name a b)
  neighbour(wrapper_${name} SHARED wrapper.c)
  target_compile_definitions(wrapper_${name} PRIVATE NAME="${name}")
endforeach()
neighbour(wrapped_client PROGRAM ../client.c wrapper_a wrapper_b ${driver})
neighbour(sealed_client PROGRAM ../client.c wrapper_a ${driver})
target_compile_options(sealed_client PRIVATE -fno-plt)
target_link_options(sealed_client PRIVATE LINKER:-z,now,-z,relro)
neighbour(wrapped_plugin SHARED ../client.c wrapper_a wrapper_b ${driver})

preload_script(keeps_linked_wrappers sim neighbours.sh is_seen_by "a b" ${wrapped_client})
preload_script(keeps_a_wrapper_in_a_sealed_program sim neighbours.sh is_seen_by a ${sealed_client})
preload_script(keeps_a_plugins_wrappers sim neighbours.sh is_seen_by "a b" ${plugin_host} ${wrapped_plugin})
preload_script(keeps_a_plugins_wrappers_among_others sim
  neighbours.sh is_seen_by "a b" ${plugin_host} libcuda.so.1 ${wrapped_plugin} $<TARGET_FILE:variables> ${wrapped_plugin})
preload_script(keeps_a_later_preload sim neighbours.sh before ${wrapper_a} a ${linked_client})
preload_script(keeps_an_earlier_preload sim neighbours.sh after ${wrapper_a} a ${linked_client})
preload_script(keeps_preloads_on_both_sides sim neighbours.sh between ${wrapper_a} ${wrapper_b} "a b" ${linked_client})

# A library that links the preload has its own calls pooled, while lookups by the rest of the program go round it.
neighbour(pooled_plugin SHARED ../client.c cudapool::preload ${driver})
target_link_options(pooled_plugin PRIVATE LINKER:-rpath,${CUDAPOOL_LIBRARY_DIR})
neighbour(pooled_plugins_host PROGRAM host.c pooled_plugin)
target_link_options(pooled_plugins_host PRIVATE LINKER:-rpath-link,${CUDAPOOL_SIM_DIR})
preload_script(watches_only_from_in_front sim neighbours.sh watches_only_from_in_front
  ${loading_client} ${linked_in_client} ${wrapper_a} ${pooled_plugin} ${plugin_host} ${pooled_plugins_host})

neighbour(variables SHARED variables.c)
target_link_options(variables PRIVATE LINKER:--hash-style=sysv)
# A program that is not position-independent gets copies of the variables; a library refers to them.
neighbour(variables_client PROGRAM variables_client.c variables)
target_compile_options(variables_client PRIVATE -fno-pie)
target_link_options(variables_client PRIVATE -no-pie)
neighbour(variables_plugin SHARED variables_client.c variables)
preload_script(keeps_a_librarys_variables "${anywhere}" neighbours.sh works ${variables_client})
preload_script(keeps_a_plugins_variables "${anywhere}" neighbours.sh works ${plugin_host} ${variables_plugin})

neighbour(optional_client PROGRAM optional.c)
target_compile_options(optional_client PRIVATE -fPIC)
neighbour(optional_plugin SHARED optional.c)
preload_script(is_not_taken_for_the_driver host neighbours.sh finds_no_driver ${optional_client})
preload_script(is_not_taken_for_the_driver_by_a_plugin host neighbours.sh finds_no_driver ${plugin_host} ${optional_plugin})

add_custom_command(OUTPUT forwarded.inc DEPENDS cudapool_binaries ${driver} VERBATIM
  COMMAND sh -c "\"$0\" -D --defined-only \"$1\" | sed -n 's/.* T \\(cu.*\\)/FORWARD(\\1)/p' >forwarded.inc" ${CMAKE_NM} ${driver})
neighbour(thin_loader SHARED "thin_loader.c;${CMAKE_CURRENT_BINARY_DIR}/forwarded.inc")
target_include_directories(thin_loader PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(thin_loader PRIVATE INNER_DRIVER="${driver}")
set_target_properties(thin_loader PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY thin)
foreach(case gives_each_version_its_own_hook is_found_before_the_driver_starts sees_recaptures_and_captures_for_graphics)
  cudapool_add_test(preload_${case}.thin_loader ON sim PRELOAD ENV CUDAPOOL_TEST_PRELOAD=1
    COMMAND env LD_LIBRARY_PATH=$<TARGET_FILE_DIR:thin_loader> $<TARGET_FILE:preload_cases> preload_${case})
endforeach()

# From the system, or from PyPI's libucx-cu13 with its folder `libucx` in CMAKE_PREFIX_PATH.
find_path(CUDAPOOL_UCM_INCLUDE_DIR ucm/api/ucm.h)
find_library(CUDAPOOL_UCM ucm)
find_library(CUDAPOOL_UCS ucs)
find_library(CUDAPOOL_UCM_CUDA libucm_cuda.so.0 PATH_SUFFIXES ucx)
if(CUDAPOOL_UCM_INCLUDE_DIR AND CUDAPOOL_UCM AND CUDAPOOL_UCS AND CUDAPOOL_UCM_CUDA)
  cudapool_test_program(ucx_cases ucx.cpp)
  target_include_directories(ucx_cases SYSTEM PRIVATE ${CUDAPOOL_UCM_INCLUDE_DIR})
  target_compile_definitions(ucx_cases PRIVATE UCM_CUDA_LIBRARY="${CUDAPOOL_UCM_CUDA}")
  target_link_libraries(ucx_cases PRIVATE ${CUDAPOOL_UCM} ${CUDAPOOL_UCS})
  foreach(backing segments pages)
    cudapool_add_test(preload_works_under_ucx.${backing} ON ${anywhere} PRELOAD
      ENV CUDAPOOL_TEST_PRELOAD=1 CUDAPOOL_BACKING=${backing}
      COMMAND ucx_cases ucx_sees_the_programs_blocks_and_not_the_pools_segments)
  endforeach()
else()
  cudapool_skip_test(preload_works_under_ucx "${anywhere}" "UCX with CUDA support was not found")
endif()
