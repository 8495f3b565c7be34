pkg_check_modules(egress_libraries REQUIRED IMPORTED_TARGET libseccomp libevent_openssl)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(mayfly-egress STATIC ${sources})
target_link_libraries(mayfly-egress PUBLIC mayfly-common PkgConfig::egress_libraries)

add_executable(mayfly-egress-program main.c)
set_target_properties(mayfly-egress-program PROPERTIES OUTPUT_NAME mayfly-egress)
target_link_libraries(mayfly-egress-program mayfly-egress)
