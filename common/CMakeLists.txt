file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-common STATIC ${sources})
target_link_libraries(mayfly-common PUBLIC PkgConfig::common_libraries Threads::Threads m)
