find_package(Catch2 REQUIRED)

add_executable(sparse-attn-probes Copies.cpp Matrices.cpp Probe.cpp Scalars.cpp Words.cpp)
target_link_libraries(sparse-attn-probes
  PRIVATE sparse_attn_simulator sparse_attn_runtime sparse_attn_codegen Catch2::Catch2WithMain)
target_compile_options(sparse-attn-probes PRIVATE -O0)
foreach(target simulator gpu hopper)
  add_test(NAME probes-${target} COMMAND sparse-attn-probes [${target}])
  set_tests_properties(probes-${target} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300
                       ENVIRONMENT SPARSE_ATTN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endforeach()
