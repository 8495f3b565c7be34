file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-fleet STATIC ${sources})
target_link_libraries(mayfly-fleet PUBLIC mayfly-delivery mayfly-run mayfly-common)
mayfly_embed(mayfly-fleet offers_lua redis/offers.lua)
mayfly_embed(mayfly-fleet lease_lua redis/lease.lua)

add_executable(mayfly-worker ../main.c)
target_link_libraries(mayfly-worker mayfly-fleet)
add_dependencies(mayfly-worker mayfly-jail mayfly-egress-program mayfly-unpack)
