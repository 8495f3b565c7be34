file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-run STATIC ${sources})
target_link_libraries(mayfly-run PUBLIC mayfly-common mayfly-egress mayfly-jail-protocol)
mayfly_embed(mayfly-run builtin_languages languages.ini)
