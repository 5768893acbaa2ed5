tablegen(sparse_attn_passes_inc Passes.td Passes.h.inc -gen-pass-decls)

add_library(sparse_attn_compiler STATIC
  Context.cpp Parse.cpp Passes.cpp PatternEmitter.cpp PatternTerm.cpp PlanIteration.cpp Source.cpp
  Specialize.cpp)
use_mlir(sparse_attn_compiler)
add_dependencies(sparse_attn_compiler sparse_attn_dialect_inc sparse_attn_passes_inc)
target_link_libraries(sparse_attn_compiler PUBLIC sparse_attn_dialect)

add_subdirectory(Interpreter)
