file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-delivery STATIC ${sources})
target_link_libraries(mayfly-delivery PUBLIC mayfly-common)
