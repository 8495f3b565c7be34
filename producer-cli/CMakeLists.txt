file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.c)
add_library(mayfly-cli STATIC ${sources})
target_link_libraries(mayfly-cli PUBLIC mayfly-run mayfly-common)
pkg_check_modules(http_server REQUIRED IMPORTED_TARGET libmicrohttpd)
target_link_libraries(mayfly-cli PRIVATE PkgConfig::http_server)

add_executable(mayfly main.c)
target_link_libraries(mayfly PRIVATE mayfly-cli)
# --local starts these, from the folder that it is in.
add_dependencies(mayfly mayfly-jail mayfly-egress-program)
mayfly_embed(mayfly-cli mcp_plots_backend mcp/_mayfly_plots.py)
mayfly_embed(mayfly-cli gateway_openapi gateway/api/openapi.json)
mayfly_embed(mayfly-cli dial_script python/mayfly/dial.lua)
