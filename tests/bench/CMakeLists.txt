# The baselines must not pay for loading or forking Mayfly's libraries.
add_executable(bench_spawn spawn.c)
add_executable(bench_layers layers.c)
target_link_libraries(bench_layers mayfly-jail-core)

foreach(name latency roundtrip waiters)
  add_executable(bench_${name} ${name}.c)
  target_link_libraries(bench_${name} ${parts})
endforeach()

# A runner looks for the launcher beside its own program.
set_target_properties(bench_latency bench_waiters
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
