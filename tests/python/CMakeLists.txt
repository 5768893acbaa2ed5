# Runs pytest on a folder. Exit status 77, with the reason printed, says that it cannot run here.
function(add_pytest name folder)
  if(TARGET sparse_attn_python)
    get_target_property(python sparse_attn_python PYTHON)
    add_test(NAME ${name} COMMAND ${python} -m pytest -q ${folder}
             WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  else()
    add_test(NAME ${name} COMMAND sh -c "echo 'skipped: the Python package is not built'; exit 77")
  endif()
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;SPARSE_ATTN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")
endfunction()

add_pytest(python tests/python)
add_pytest(gpu-programs tests/gpu)
