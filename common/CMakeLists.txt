file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-common STATIC ${sources})
target_link_libraries(mayfly-common PUBLIC PkgConfig::common_libraries Threads::Threads m)

pkg_check_modules(container_codecs REQUIRED IMPORTED_TARGET zlib snappy)
target_link_libraries(mayfly-common PRIVATE PkgConfig::container_codecs)

foreach(record job result audit)
  mayfly_embed(mayfly-common ${record}_avsc ${PROJECT_SOURCE_DIR}/schemas/${record}.avsc)
endforeach()
mayfly_embed(mayfly-common builtin_languages languages/languages.ini)

set_source_files_properties(version.c PROPERTIES
                            COMPILE_DEFINITIONS AVRO_C_VERSION="${common_libraries_avro-c_VERSION}")
