# Building and registering tests.
#
# cudapool_test_program(<target> <source>...)
#   A program built with warnings as errors, linked to the library and to support/ (check.hpp, which
#   brings main(), and driver.hpp). With NO_SUPPORT among the arguments it is linked to neither.
#
# cudapool_add_test(<name> ON <sim|gpu|host>... COMMAND <word>...
#                   [ENV <NAME=value>...] [PRELOAD] [SERIAL] [CHECKED] [TIMEOUT <seconds>])
#   One test for each place, named <place>.<name> and labelled with the place. `sim` puts the
#   simulated driver first on the loader's path. Exit status 77 means skipped. SERIAL is for a test
#   that fills the card: on a GPU it runs alone. CHECKED uses the debug build of the libraries in
#   CUDAPOOL_DEBUG_BUILD, which asserts the lock order and the bookkeeping; any panic fails the test.
#
# cudapool_skip_test(<name> <place> <why>)
#   Stands for tests that cannot be built here, so that they are reported as skipped.
#
# cudapool_add_valgrind_test(<name> <target> <argument>...)
#   Runs the program under valgrind on the simulated driver. Errors and definite leaks fail it.
#
# cudapool_add_cases(<target> [OLD_DRIVER])
#   One test for each line `CASE(name, "tags")` in the target's sources. Simulated cases run again
#   CHECKED, and with OLD_DRIVER on a CUDA 12.0 driver. The tags:
#     sim, gpu, host  where it runs
#     backings        again with each forced BACKING (on a GPU: pages)
#     frees           again with FREE=fence and FREE=driver
#     preload         again under the preload, with CUDAPOOL_TEST_PRELOAD=1
#     valgrind        again under valgrind, simulated; with -DCUDAPOOL_VALGRIND_ALL=ON every case is
#     native          not under valgrind even then
#     optimised       not CHECKED
#     recent          not on the 12.0 driver
#     serial          as SERIAL above
#     child           no test of its own: another case runs it

find_program(CUDAPOOL_VALGRIND valgrind)
set(CUDAPOOL_DEBUG_BUILD "" CACHE PATH "The folder of a debug build of the libraries, such as target/debug")
option(CUDAPOOL_VALGRIND_ALL "Run every simulated case under valgrind too" OFF)

# Tests must not trim each other, nor the user's own jobs. A socket's path is too short for the build folder.
string(MD5 build_hash ${CMAKE_BINARY_DIR})
string(SUBSTRING ${build_hash} 0 8 build_hash)
set(CUDAPOOL_TEST_ALONE CUDAPOOL_CONTROL_DIR=/tmp/cudapool-tests-${build_hash} CUDAPOOL_IDLE=0)

function(cudapool_test_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NO_SUPPORT" "" "")
  add_executable(${target} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${target} PRIVATE cudapool_test_flags)
  if(NOT arg_NO_SUPPORT)
    target_link_libraries(${target} PRIVATE cudapool_test_support)
  endif()
endfunction()

function(cudapool_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PRELOAD;SERIAL;CHECKED" "TIMEOUT" "ON;COMMAND;ENV")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 60)
  endif()
  set(preload ${CUDAPOOL_PRELOAD_LIBRARY})
  set(first_libraries)
  if(arg_CHECKED AND NOT CUDAPOOL_DEBUG_BUILD)
    cudapool_skip_test(${name} "${arg_ON}" "CUDAPOOL_DEBUG_BUILD is not set")
    return()
  elseif(arg_CHECKED)
    set(preload ${CUDAPOOL_DEBUG_BUILD}/libcudapool_preload.so)
    set(first_libraries ${CUDAPOOL_DEBUG_BUILD})
  endif()
  foreach(place IN LISTS arg_ON)
    set(test ${place}.${name})
    set(environment ${CUDAPOOL_TEST_ALONE} ${arg_ENV})
    # Each simulated process has a card of its own. A real one is shared.
    if(place STREQUAL "gpu")
      list(PREPEND environment CUDAPOOL_CONTROL=0)
    endif()
    if(arg_PRELOAD)
      list(APPEND environment "LD_PRELOAD=${preload}")
    endif()
    if(place STREQUAL "sim")
      string(JOIN ":" loader_path ${first_libraries} ${CUDAPOOL_SIM_DIR} $ENV{LD_LIBRARY_PATH})
      list(APPEND environment "LD_LIBRARY_PATH=${loader_path}")
    endif()
    add_test(NAME ${test} COMMAND ${arg_COMMAND})
    set_tests_properties(${test} PROPERTIES
      LABELS ${place} ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 TIMEOUT ${arg_TIMEOUT})
    if(arg_CHECKED)
      set_tests_properties(${test} PROPERTIES FAIL_REGULAR_EXPRESSION "panicked at")
    endif()
    if(arg_SERIAL AND place STREQUAL "gpu")
      set_tests_properties(${test} PROPERTIES RUN_SERIAL TRUE LABELS "gpu;serial")
    endif()
  endforeach()
endfunction()

function(cudapool_skip_test name place why)
  cudapool_add_test(${name} ON ${place} COMMAND sh -c "echo \"$0\" && exit 77" "${why}")
endfunction()

function(cudapool_add_valgrind_test name target)
  if(CUDAPOOL_VALGRIND)
    # Optimised safe Rust computes with the unused payload of a None, which valgrind would report.
    cudapool_add_test(${name}.valgrind ON sim TIMEOUT 300
      COMMAND ${CUDAPOOL_VALGRIND} --quiet --error-exitcode=9 --fair-sched=yes --undef-value-errors=no
        --leak-check=full --show-leak-kinds=definite --errors-for-leak-kinds=definite
        $<TARGET_FILE:${target}> ${ARGN})
  else()
    cudapool_skip_test(${name}.valgrind sim "valgrind was not found")
  endif()
endfunction()

function(cudapool_add_cases target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} text)
    string(REGEX MATCHALL "\nCASE\\([a-z0-9_]+, \"[a-z ]+\"" cases "${text}")
    foreach(case IN LISTS cases)
      string(REGEX MATCH "\\((.+), \"(.+)\"" parts "${case}")
      string(REPLACE " " ";" tags "${CMAKE_MATCH_2}")
      _cudapool_add_case(${target} ${CMAKE_MATCH_1} "${tags}" ${ARGN})
    endforeach()
  endforeach()
endfunction()

function(_cudapool_add_case target case tags)
  set(places ${tags})
  list(FILTER places INCLUDE REGEX "^(sim|gpu|host)$")
  # A process costs half a second on a GPU, so the full matrix is for the simulated driver.
  set(cheap_places ${places})
  list(REMOVE_ITEM cheap_places gpu)
  set(run COMMAND ${target} ${case})
  if("serial" IN_LIST tags)
    list(APPEND run SERIAL)
  endif()

  cudapool_add_test(${case} ON ${places} ${run})
  if("sim" IN_LIST tags AND NOT "optimised" IN_LIST tags)
    cudapool_add_test(${case}.checked ON sim ${run} CHECKED)
  endif()
  if("backings" IN_LIST tags)
    cudapool_add_test(${case}.pages ON ${places} ${run} ENV CUDAPOOL_BACKING=pages)
    cudapool_add_test(${case}.segments ON ${cheap_places} ${run} ENV CUDAPOOL_BACKING=segments)
  endif()
  if("frees" IN_LIST tags)
    foreach(mode fence driver)
      cudapool_add_test(${case}.${mode} ON ${places} ${run} ENV CUDAPOOL_FREE=${mode})
      if("backings" IN_LIST tags)
        cudapool_add_test(${case}.${mode}.pages ON ${cheap_places} ${run}
          ENV CUDAPOOL_FREE=${mode} CUDAPOOL_BACKING=pages)
      endif()
    endforeach()
  endif()
  if("OLD_DRIVER" IN_LIST ARGN AND "sim" IN_LIST tags AND NOT "recent" IN_LIST tags)
    cudapool_add_test(${case}.cuda12 ON sim ${run} ENV CUDAPOOL_SIM_VERSION=12000)
    if("frees" IN_LIST tags)
      cudapool_add_test(${case}.fence.cuda12 ON sim ${run} ENV CUDAPOOL_SIM_VERSION=12000 CUDAPOOL_FREE=fence)
    endif()
  endif()
  if("valgrind" IN_LIST tags OR (CUDAPOOL_VALGRIND_ALL AND "sim" IN_LIST tags AND NOT "native" IN_LIST tags))
    cudapool_add_valgrind_test(${case} ${target} ${case})
  endif()
  if("preload" IN_LIST tags)
    cudapool_add_test(${case}.preload ON ${places} ${run} PRELOAD ENV CUDAPOOL_TEST_PRELOAD=1)
  endif()
endfunction()
