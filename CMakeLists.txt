cmake_minimum_required(VERSION 3.22)
project(mayfly VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Runs untrusted code from Kafka, each job in a fresh jail")

option(MAYFLY_WERROR "Treat warnings as errors" OFF)
option(MAYFLY_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(MAYFLY_TESTS "Build the unit tests and the programs that other tests use" OFF)
option(MAYFLY_FUZZ "Build the libFuzzer targets (needs clang)" OFF)

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Embed.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(common_libraries REQUIRED IMPORTED_TARGET rdkafka avro-c hiredis jansson inih
                  libevent libevent_pthreads openssl libcurl libarchive)

add_subdirectory(common)
add_subdirectory(worker)
add_subdirectory(producer-cli)

if(MAYFLY_TESTS OR MAYFLY_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Package.cmake)
