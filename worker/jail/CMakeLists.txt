# Each jail starts as a copy of the launcher, and a static one has fewer mappings to copy.
option(MAYFLY_STATIC_JAIL "Link mayfly-jail statically" ON)

# An older libseccomp lacks the names of calls that the filter lists.
pkg_check_modules(jail_libraries REQUIRED IMPORTED_TARGET libseccomp>=2.5.4 libcap)

# The part that the launcher's client links too.
add_library(mayfly-jail-protocol STATIC protocol/protocol.c protocol/plan.c)

# The unprivileged side, which alone may use common/.
file(GLOB sources CONFIGURE_DEPENDS client/*.c)
add_library(mayfly-jail-client STATIC ${sources})
target_link_libraries(mayfly-jail-client PUBLIC mayfly-jail-protocol mayfly-common)

file(GLOB sources CONFIGURE_DEPENDS *.c launcher/*.c inside/*.c cgroup/*.c runtime/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(mayfly-jail-core STATIC ${sources})
target_link_libraries(mayfly-jail-core PUBLIC mayfly-jail-protocol PkgConfig::jail_libraries)

add_executable(mayfly-jail launcher/main.c)
install(TARGETS mayfly-jail)
if(MAYFLY_SANITIZE OR MAYFLY_FUZZ OR NOT MAYFLY_STATIC_JAIL)
  target_link_libraries(mayfly-jail mayfly-jail-core)
else()
  # By file, so that the shared libraries stay out. CMake's own -pie would undo -static-pie.
  add_dependencies(mayfly-jail mayfly-jail-core)
  target_link_libraries(mayfly-jail $<TARGET_FILE:mayfly-jail-core> mayfly-jail-protocol
                        ${jail_libraries_STATIC_LIBRARIES})
  target_link_options(mayfly-jail PRIVATE -static-pie)
  target_compile_options(mayfly-jail PRIVATE -fPIE)
  set_property(TARGET mayfly-jail PROPERTY POSITION_INDEPENDENT_CODE)
endif()

# The kit, which kit.c compiles in. It runs in a job's image, where no sanitizer's runtime is.
set(confinement inside/command.c inside/confine.c kernel.c must.c protocol/plan.c
                protocol/protocol.c)
add_executable(mayfly-guest runtime/kit/guest.c inside/reaper.c inside/changes.c ${confinement})
target_compile_definitions(mayfly-guest PRIVATE IN_GVISOR)
file(GLOB sources CONFIGURE_DEPENDS runtime/serve/*.c)
add_executable(mayfly-serve ${sources} inside/account.c kernel.c must.c
                            protocol/plan.c protocol/protocol.c)
target_link_options(mayfly-guest PRIVATE -static)
target_link_options(mayfly-serve PRIVATE -static)
set_target_properties(mayfly-guest mayfly-serve PROPERTIES POSITION_INDEPENDENT_CODE OFF)
add_library(mayfly-warm MODULE runtime/kit/warm.c runtime/kit/ending.c ${confinement})
add_library(mayfly-statx MODULE runtime/kit/statx.c)
target_link_options(mayfly-statx PRIVATE -nostdlib) # So that it suits any glibc.

# Jobs link this with their own compilers, so it gets none of this build's flags.
set(stdio ${CMAKE_CURRENT_BINARY_DIR}/kit/stdio.o)
add_custom_command(OUTPUT ${stdio} DEPENDS runtime/hooks/stdio.c
  COMMAND ${CMAKE_COMMAND} -E make_directory kit
  COMMAND ${CMAKE_C_COMPILER} -O2 -fPIC -c ${CMAKE_CURRENT_SOURCE_DIR}/runtime/hooks/stdio.c -o ${stdio})

file(GLOB scripts CONFIGURE_DEPENDS runtime/kit/*.py runtime/hooks/*.*)
list(APPEND scripts ${stdio})
set_source_files_properties(runtime/kit.c PROPERTIES OBJECT_DEPENDS "${scripts}" COMPILE_DEFINITIONS
  "KIT_BUILT=\"${CMAKE_CURRENT_BINARY_DIR}/kit\";KIT_SOURCE=\"${CMAKE_CURRENT_SOURCE_DIR}/runtime/kit\"")
foreach(part mayfly-guest mayfly-serve mayfly-warm mayfly-statx)
  target_compile_options(${part} PRIVATE -fno-sanitize=all -fvisibility=hidden)
  target_link_options(${part} PRIVATE -fno-sanitize=all -s)
  set_target_properties(${part} PROPERTIES PREFIX "" SUFFIX "" RUNTIME_OUTPUT_DIRECTORY kit
                                           LIBRARY_OUTPUT_DIRECTORY kit)
  add_dependencies(mayfly-jail-core ${part})
  set_property(SOURCE runtime/kit.c APPEND PROPERTY
               OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/kit/${part})
endforeach()
