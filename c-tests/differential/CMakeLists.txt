# A random program must see the same on the driver, under the preload and on the simulator.

cudapool_test_program(differential
  bad_arguments.cpp blocks.cpp captures.cpp contexts.cpp memory_pools.cpp peer.cpp program.cpp queries.cpp
  sharing.cpp transcript.cpp world.cpp)

# differential_test(<name> <place> <NAME=value>...): compares a plain run with one that has these variables.
function(differential_test name place)
  # A seed takes a GPU some seconds, and the simulator a fraction of one.
  set(seeds_sim 5)
  set(seeds_gpu 1)
  set(more_gpu CUDAPOOL_TEST_DRAIN_POOLS=1)
  cudapool_add_test(differential.${name} ON ${place} TIMEOUT 600 ENV SEEDS=${seeds_${place}} ${more_${place}}
    COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/compare.sh $<TARGET_FILE:differential> ${ARGN})
endfunction()

function(differential_preload_tests)
  set(preload LD_PRELOAD=${CUDAPOOL_PRELOAD_LIBRARY} CUDAPOOL_TEST_PRELOAD=1)
  foreach(place sim gpu)
    differential_test(preload ${place} ${preload})
    differential_test(preload.pages ${place} ${preload} CUDAPOOL_BACKING=pages)
    differential_test(preload.async_driver ${place} ${preload} CUDAPOOL_ASYNC=driver)
    foreach(mode wait fence driver)
      differential_test(preload.${mode} ${place} ${preload} CUDAPOOL_FREE=${mode})
    endforeach()
  endforeach()
  differential_test(preload.steered sim ${preload} CUDAPOOL_TEST_STEERING=1)
  differential_test(preload.spill sim ${preload} CUDAPOOL_BACKING=pages CUDAPOOL_SPILL=1G CUDAPOOL_TEST_SPILL=1)
  # The two rows on pages in the table of docs/preload.md.
  set_property(TEST sim.differential.preload.pages gpu.differential.preload.pages sim.differential.preload.spill
    APPEND PROPERTY ENVIRONMENT "IGNORE= decompress=[^ ]*" CUDAPOOL_TEST_PAGES=1)
  # Host pages are not made for GPUDirect RDMA.
  set_property(TEST sim.differential.preload.spill APPEND PROPERTY ENVIRONMENT "IGNORE= (rdma|decompress)=[^ ]*")
endfunction()

# The program is correct, by the order checker, and prints no host address or id that differs from run to run.
differential_test(repeats sim)

differential_test(simulator gpu LD_LIBRARY_PATH=${CUDAPOOL_SIM_DIR})
# These answers depend on the card.
set_property(TEST gpu.differential.simulator APPEND PROPERTY ENVIRONMENT "IGNORE= (rdma|decompress)=[^ ]*")

differential_preload_tests()
