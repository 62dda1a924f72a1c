# What the frameworks call. It needs neither their headers nor CUDA's.
enable_language(CXX)
add_library(cudapool_bridge MODULE devices.cpp blocks.cpp pytorch.cpp)
target_compile_features(cudapool_bridge PRIVATE cxx_std_17)
target_compile_options(cudapool_bridge PRIVATE -Wall -Wextra)
target_link_libraries(cudapool_bridge PRIVATE cudapool::cudapool ${CMAKE_DL_LIBS})
set_target_properties(cudapool_bridge PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")
install(TARGETS cudapool_bridge)
# The PyTorch adapter is built against it on the user's machine.
install(FILES bridge.hpp DESTINATION include/cudapool)
