# Building and registering tests.
#
# cudapool_test_program(<target> <source>...)
#   A program built with warnings as errors, linked to the library and to support/ (check.hpp, which
#   brings main(), and driver.hpp). With NO_SUPPORT among the arguments it is linked to neither.
#
# cudapool_add_test(<name> ON <sim|gpu|host>... COMMAND <word>...
#                   [ENV <NAME=value>...] [PRELOAD] [SERIAL] [TIMEOUT <seconds>])
#   One test for each place, named <place>.<name> and labelled with the place. `sim` puts the
#   simulated driver first on the loader's path. Exit status 77 means skipped. SERIAL is for a test
#   that fills the card: on a GPU it runs alone.
#
# cudapool_skip_test(<name> <place> <why>)
#   Stands for tests that cannot be built here, so that they are reported as skipped.
#
# cudapool_add_cases(<target>)
#   One test for each line `CASE(name, "tags")` in the target's sources. The tags:
#     sim, gpu, host  where it runs
#     backings        again with each forced BACKING (on a GPU: pages)
#     frees           again with FREE=fence and FREE=driver
#     preload         again under the preload, with CUDAPOOL_TEST_PRELOAD=1
#     serial          as SERIAL above
#     child           no test of its own: another case runs it

function(cudapool_test_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NO_SUPPORT" "" "")
  add_executable(${target} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${target} PRIVATE cudapool_test_flags)
  if(NOT arg_NO_SUPPORT)
    target_link_libraries(${target} PRIVATE cudapool_test_support)
  endif()
endfunction()

function(cudapool_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "PRELOAD;SERIAL" "TIMEOUT" "ON;COMMAND;ENV")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 60)
  endif()
  foreach(place IN LISTS arg_ON)
    set(test ${place}.${name})
    set(environment ${arg_ENV})
    if(arg_PRELOAD)
      list(APPEND environment "LD_PRELOAD=${CUDAPOOL_PRELOAD_LIBRARY}")
    endif()
    if(place STREQUAL "sim")
      string(JOIN ":" loader_path ${CUDAPOOL_SIM_DIR} $ENV{LD_LIBRARY_PATH})
      list(APPEND environment "LD_LIBRARY_PATH=${loader_path}")
    endif()
    add_test(NAME ${test} COMMAND ${arg_COMMAND})
    set_tests_properties(${test} PROPERTIES
      LABELS ${place} ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 TIMEOUT ${arg_TIMEOUT})
    if(arg_SERIAL AND place STREQUAL "gpu")
      set_tests_properties(${test} PROPERTIES RUN_SERIAL TRUE)
    endif()
  endforeach()
endfunction()

function(cudapool_skip_test name place why)
  cudapool_add_test(${name} ON ${place} COMMAND sh -c "echo \"$0\" && exit 77" "${why}")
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
      _cudapool_add_case(${target} ${CMAKE_MATCH_1} "${tags}")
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
  if("preload" IN_LIST tags)
    cudapool_add_test(${case}.preload ON ${places} ${run} PRELOAD ENV CUDAPOOL_TEST_PRELOAD=1)
  endif()
endfunction()
