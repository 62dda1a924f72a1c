# What the frameworks call. It needs neither their headers nor CUDA's.
enable_language(CXX)
add_library(cudapool_bridge SHARED blocks.cpp caps.cpp captures.cpp devices.cpp pytorch.cpp trim.cpp)
target_compile_features(cudapool_bridge PRIVATE cxx_std_17)
target_compile_options(cudapool_bridge PRIVATE -Wall -Wextra)
target_link_libraries(cudapool_bridge PRIVATE cudapool::cudapool ${CMAKE_DL_LIBS})
set_target_properties(cudapool_bridge PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
install(TARGETS cudapool_bridge)
# The PyTorch adapter is built against it on the user's machine.
install(FILES bridge.hpp DESTINATION include/cudapool)

# Apart from the bridge, since only a Python can load it: that is where its Py* symbols come from.
add_library(cudapool_cupy MODULE cupy.cpp cupy_accounts.cpp cupy_pointers.cpp)
target_compile_features(cudapool_cupy PRIVATE cxx_std_17)
# Python ends a daemon thread by unwinding it, which must run no destructor here: they need the interpreter.
target_compile_options(cudapool_cupy PRIVATE -Wall -Wextra -fno-exceptions -fno-plt)
target_link_libraries(cudapool_cupy PRIVATE cudapool_bridge cudapool::cudapool)
set_target_properties(cudapool_cupy PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
install(TARGETS cudapool_cupy)
