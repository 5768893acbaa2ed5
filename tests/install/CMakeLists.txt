find_package(Python3 REQUIRED COMPONENTS Interpreter)

add_test(NAME install COMMAND ${Python3_EXECUTABLE} -B -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR})
set(environment SPARSE_ATTN_BUILD_DIR=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER}
                CXX=${CMAKE_CXX_COMPILER} SPARSE_ATTN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
set_tests_properties(install PROPERTIES ENVIRONMENT "${environment}")
