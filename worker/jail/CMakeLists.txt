pkg_check_modules(jail_libraries REQUIRED IMPORTED_TARGET libseccomp libcap)

# The part that the launcher's client links too.
add_library(mayfly-jail-protocol STATIC protocol.c plan.c)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(main|protocol|plan)\\.c$")
add_library(mayfly-jail-core STATIC ${sources})
target_link_libraries(mayfly-jail-core PUBLIC mayfly-jail-protocol PkgConfig::jail_libraries)

add_executable(mayfly-jail main.c)
target_link_libraries(mayfly-jail mayfly-jail-core)
install(TARGETS mayfly-jail)
