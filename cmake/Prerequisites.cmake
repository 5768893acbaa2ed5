# For pip, before project(): chooses the compiler, and names all that is missing at once.
find_program(CMAKE_C_COMPILER clang-22)
find_program(CMAKE_CXX_COMPILER clang++-22)
find_program(SPARSE_ATTN_LINKER NAMES ld.lld-22 ld.lld)
set(missing)
if(NOT CMAKE_C_COMPILER OR NOT CMAKE_CXX_COMPILER)
  list(APPEND missing clang-22)
endif()
if(NOT SPARSE_ATTN_LINKER)
  list(APPEND missing lld-22)
endif()

function(require_file package path)
  find_file(found ${path} PATHS ${MLIR_ROOT} ${CMAKE_PREFIX_PATH} /usr/lib/llvm-22 /usr/local /usr NO_CACHE)
  if(NOT found)
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()
require_file(libmlir-22-dev include/mlir/IR/Dialect.h)
require_file(mlir-22-tools bin/mlir-tblgen)
require_file(llvm-22-dev lib/libLLVMSupport.a)
require_file(libfmt-dev include/fmt/format.h)
require_file(nlohmann-json3-dev include/nlohmann/json.hpp)
require_file(zlib1g-dev include/zlib.h)

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Building sparse-attn needs packages that are missing. On Debian or Ubuntu:\n"
    "  sudo apt-get install ${missing}\n"
    "Elsewhere, install their equivalents, and name them to pip: -Ccmake.define.MLIR_ROOT=PREFIX, "
    "and likewise CMAKE_C_COMPILER and CMAKE_CXX_COMPILER. A finished wheel needs none of them.")
endif()
