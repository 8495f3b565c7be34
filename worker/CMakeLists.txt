foreach(part jail egress unpack run delivery fleet)
  add_subdirectory(${part})
endforeach()
