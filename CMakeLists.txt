cmake_minimum_required(VERSION 3.24)
project(SparseAttn VERSION 0.1.0 LANGUAGES C CXX)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(BuildOptions)
include(StaticMLIR)
include(EmbedFiles)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(support)
add_subdirectory(dialect)
add_subdirectory(codegen)
add_subdirectory(compiler)
add_subdirectory(runtime)
add_subdirectory(tools)

option(SPARSE_ATTN_TESTS "Build the tests and the simulator" ON)
if(SPARSE_ATTN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
