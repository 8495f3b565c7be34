file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-fleet STATIC ${sources})
target_link_libraries(mayfly-fleet PUBLIC mayfly-run mayfly-common)
mayfly_embed(mayfly-fleet lease_lua lease.lua)

add_executable(mayfly-worker ../main.c)
target_link_libraries(mayfly-worker mayfly-fleet)
add_dependencies(mayfly-worker mayfly-jail mayfly-egress-program mayfly-unpack)
