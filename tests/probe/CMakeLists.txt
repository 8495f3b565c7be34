# Static, so that it runs in any image. Sanitizers cannot be linked statically.
set_directory_properties(PROPERTIES LINK_OPTIONS "")
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(probe ${sources})
set_target_properties(probe PROPERTIES OUTPUT_NAME mayfly-probe POSITION_INDEPENDENT_CODE OFF)
target_compile_options(probe PRIVATE -fno-sanitize=all)
target_link_options(probe PRIVATE -static -s LINKER:--gc-sections)
