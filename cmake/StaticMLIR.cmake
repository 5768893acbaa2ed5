# MLIR from its static archives. The imported CMake targets would pull in shared LLVM (257 MB).
find_path(MLIR_ROOT include/mlir/IR/Dialect.h HINTS /usr/lib/llvm-22 REQUIRED
          DOC "The prefix that holds MLIR 22")
find_program(MLIR_TBLGEN mlir-tblgen HINTS ${MLIR_ROOT}/bin REQUIRED)
find_package(ZLIB REQUIRED)

# The linker takes only the members that are used.
file(GLOB mlir_archives ${MLIR_ROOT}/lib/libMLIR*.a)
list(FILTER mlir_archives INCLUDE REGEX
     "libMLIR(IR|Support|.*Parser|Bytecode.*|Pass|Rewrite.*|Transforms|TransformUtils|Analysis|\
Presburger|.*Interfaces?|InferIntRangeCommon|Dialect|DialectUtils|ArithUtils|EmitCTransforms|\
(Arith|Math|SCF|UB|EmitC|Func|ControlFlow|Tensor|MemRef|Affine|Complex|PDL|PDLInterp)Dialect|\
MemRefUtils|PDLToPDLInterp|TargetCpp|OptLib|Debug|Observers|PluginsLib|IRDL|RemarkStreamer)\\.a$")
foreach(name Support Demangle Remarks BitstreamReader TargetParser)
  list(APPEND mlir_archives ${MLIR_ROOT}/lib/libLLVM${name}.a)
endforeach()

add_library(mlir_static INTERFACE)
target_include_directories(mlir_static SYSTEM INTERFACE ${MLIR_ROOT}/include)
target_link_libraries(mlir_static INTERFACE ${mlir_archives} ZLIB::ZLIB ${CMAKE_DL_LIBS})

# Holds the precompiled header that every MLIR library shares.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/MLIRHeaders.cpp CONTENT "")
add_library(mlir_headers OBJECT ${PROJECT_BINARY_DIR}/MLIRHeaders.cpp)
target_link_libraries(mlir_headers PRIVATE mlir_static)
target_compile_options(mlir_headers PRIVATE -O1)
target_precompile_headers(mlir_headers PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h> <mlir/IR/DialectImplementation.h>
  <mlir/IR/IRMapping.h> <mlir/IR/OpImplementation.h> <mlir/IR/PatternMatch.h> <mlir/Pass/Pass.h>
  <llvm/ADT/TypeSwitch.h>)

# Makes `target` one that includes MLIR headers. -O1 halves their build time, and passes take a
# small share of a compile beside NVRTC.
function(use_mlir target)
  target_link_libraries(${target} PRIVATE mlir_static)
  # The header is compiled with -fPIC, which an executable would otherwise replace by -fPIE.
  target_compile_options(${target} PRIVATE -O1 $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-fPIC>)
  target_precompile_headers(${target} REUSE_FROM mlir_headers)
endfunction()

# tablegen(<target> <file.td> <output> <generator flag> [<output> <generator flag>]...)
function(tablegen target source)
  set(outputs)
  while(ARGN)
    list(POP_FRONT ARGN name flag)
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_custom_command(OUTPUT ${output}
      COMMAND ${MLIR_TBLGEN} ${flag} -I ${PROJECT_SOURCE_DIR} -I ${MLIR_ROOT}/include
              ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output} -d ${output}.d --write-if-changed
      DEPENDS ${source} DEPFILE ${output}.d)
    list(APPEND outputs ${output})
  endwhile()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()
