find_program(LLVM_LIT NAMES lit llvm-lit HINTS ${MLIR_ROOT}/bin REQUIRED)
add_test(NAME lit
  COMMAND ${LLVM_LIT} --succinct --verbose ${CMAKE_CURRENT_SOURCE_DIR}
          --param build=${PROJECT_BINARY_DIR} --param llvm_tools=${MLIR_ROOT}/bin)
