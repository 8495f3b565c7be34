# `cmake --install build`, and the Debian package: `cmake --build build --target package`.

# The programs find their helpers beside themselves.
install(TARGETS mayfly mayfly-worker mayfly-jail mayfly-egress-program mayfly-unpack)

find_program(PYTHON3 python3 REQUIRED)
add_executable(mayfly-tables cmake/tables.c)
target_link_libraries(mayfly-tables mayfly-cli)
set_target_properties(mayfly-tables PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(share ${PROJECT_BINARY_DIR}/share)
add_custom_command(OUTPUT ${share}.stamp
                   COMMAND ${CMAKE_COMMAND} -E rm -rf ${share}
                   COMMAND ${PYTHON3} ${CMAKE_CURRENT_LIST_DIR}/manuals.py
                           $<TARGET_FILE:mayfly-tables> ${share}
                   COMMAND ${CMAKE_COMMAND} -E touch ${share}.stamp
                   DEPENDS mayfly-tables ${CMAKE_CURRENT_LIST_DIR}/manuals.py
                   COMMENT "Writing the man pages and completions")
add_custom_target(manuals ALL DEPENDS ${share}.stamp)
install(DIRECTORY ${share}/ TYPE DATA)

install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY schemas deploy/monitoring DESTINATION ${CMAKE_INSTALL_DATADIR}/mayfly)
install(FILES deploy/mayfly.conf deploy/systemd/secrets.env
        DESTINATION ${CMAKE_INSTALL_DATADIR}/mayfly)
install(FILES deploy/systemd/mayfly-worker.service deploy/systemd/mayfly-gateway.service
        DESTINATION lib/systemd/system)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Mayfly project <mayfly@example.org>" CACHE STRING
    "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${PROJECT_DESCRIPTION})
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The worker, which takes jobs from Kafka and publishes one result for each,
and the command line, which submits them and serves the HTTP gateway.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, e2fsprogs, python3, skopeo")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS runsc)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/deploy/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
