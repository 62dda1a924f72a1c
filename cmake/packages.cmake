# `cpack` makes a tarball and, where Debian's tools are, a .deb.
set(CPACK_GENERATOR TGZ)
find_program(CUDAPOOL_SHLIBDEPS dpkg-shlibdeps)
if(CUDAPOOL_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()

set(CPACK_PACKAGE_FILE_NAME "cudapool-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_CONTACT "The cudapool contributors")
set(CPACK_PACKAGE_DESCRIPTION "Link it or preload it in place of cudaMalloc and cudaFree.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
