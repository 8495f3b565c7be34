file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(mayfly-run STATIC ${sources})
target_link_libraries(mayfly-run PUBLIC mayfly-common mayfly-egress mayfly-jail-client mayfly-delivery)
pkg_check_modules(expat REQUIRED IMPORTED_TARGET expat)
target_link_libraries(mayfly-run PRIVATE PkgConfig::expat)
mayfly_embed(mayfly-run pip_install_script packages/pip.sh)
mayfly_embed(mayfly-run npm_install_script packages/npm.sh)
mayfly_embed(mayfly-run episode_interpreter episode/interpreter.py)
mayfly_embed(mayfly-run toml_lock_script packages/toml_lock.py)

# What is built or prepared with the hooks is good only for as long as they stay the same.
file(GLOB hooks CONFIGURE_DEPENDS ../jail/runtime/hooks/*.*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${hooks})
foreach(hook ${hooks})
  file(SHA256 ${hook} hash)
  string(SHA256 all_hooks "${all_hooks}${hash}")
endforeach()
set_source_files_properties(build/cache.c build/prepare.c PROPERTIES
                            COMPILE_DEFINITIONS "HOOKS_SHA256=\"${all_hooks}\"")
