foreach(part jail egress unpack run fleet)
  add_subdirectory(${part})
endforeach()
