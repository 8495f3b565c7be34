# Language level, warnings and hardening for every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELEASE "-O2") # Without NDEBUG: a broken invariant should stop the process.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include(CheckPIESupported)
check_pie_supported()

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE MAYFLY_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes
                    -Wmissing-prototypes -Wno-missing-field-initializers
                    -fstack-protector-strong -fstack-clash-protection
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
add_link_options(LINKER:-z,relro,-z,now,--as-needed)

if(MAYFLY_WERROR)
  add_compile_options(-Werror)
endif()

if(MAYFLY_SANITIZE OR MAYFLY_FUZZ)
  add_compile_options(-g -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
else()
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-U_FORTIFY_SOURCE>
                      $<$<NOT:$<CONFIG:Debug>>:-D_FORTIFY_SOURCE=2>)
endif()

if(MAYFLY_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
