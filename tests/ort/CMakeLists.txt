find_package(Python3 REQUIRED COMPONENTS Interpreter)

function(add_operator_test name)
  if(TARGET sparse_attn_onnxruntime)
    add_test(NAME ${name}
             COMMAND ${Python3_EXECUTABLE} -B -m pytest -q -rs ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  else()
    add_test(NAME ${name}
             COMMAND sh -c "echo \"skipped: the build found no headers of onnxruntime\"; exit 77")
  endif()
  set(environment SPARSE_ATTN_BIN_DIR=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
                  SPARSE_ATTN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endfunction()

add_operator_test(onnxruntime-cpu --provider cpu)
add_operator_test(onnxruntime-simulator --provider sm_90a -k "test_random_case and few")
add_operator_test(gpu-onnxruntime --provider cuda)

if(TARGET sparse_attn_onnxruntime)
  add_library(ort_simulated MODULE Simulated.cpp)
  target_link_libraries(ort_simulated
    PRIVATE sparse_attn_onnxruntime_objects sparse_attn_simulator sparse_attn_runtime)

  add_library(ort_staging MODULE Staging.cpp)
  target_include_directories(ort_staging PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
  target_include_directories(ort_staging SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_link_libraries(ort_staging PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(ort_staging PRIVATE LINKER:-z,nodelete)
endif()
