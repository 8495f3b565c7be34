pkg_check_modules(unpack_libraries REQUIRED IMPORTED_TARGET libseccomp libcap)
add_executable(mayfly-unpack main.c confine.c)
target_link_libraries(mayfly-unpack mayfly-common PkgConfig::unpack_libraries)
