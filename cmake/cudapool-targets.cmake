# Defines the public targets, for the build tree and the installed package alike.
# Further arguments go to add_library.
function(cudapool_import_targets library_dir include_dir)
  add_library(cudapool::cudapool SHARED IMPORTED ${ARGN})
  set_target_properties(cudapool::cudapool PROPERTIES
    IMPORTED_LOCATION "${library_dir}/libcudapool.so.0"
    IMPORTED_SONAME libcudapool.so.0
    INTERFACE_INCLUDE_DIRECTORIES "${include_dir}")

  # A program may name no symbol of the preload, so a linker in --as-needed mode would drop it.
  set(preload "${library_dir}/libcudapool_preload.so")
  string(JOIN "$<COMMA>" keep_preload LINKER:--push-state --no-as-needed "${preload}" --pop-state)
  add_library(cudapool::preload SHARED IMPORTED ${ARGN})
  set_target_properties(cudapool::preload PROPERTIES
    IMPORTED_LOCATION "${preload}"
    IMPORTED_SONAME libcudapool_preload.so
    INTERFACE_LINK_LIBRARIES cudapool::cudapool
    INTERFACE_LINK_OPTIONS "$<HOST_LINK:${keep_preload}>")
endfunction()
