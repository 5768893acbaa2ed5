# The inner loops see no MLIR, and so are optimised fully.
add_library(sparse_attn_interpreter_loops OBJECT Tensor.cpp Vectors.cpp)

add_library(sparse_attn_interpreter STATIC
  Attend.cpp Environment.cpp Instructions.cpp Interpreter.cpp Merge.cpp Patterns.cpp RowProgram.cpp
  ScalarRegion.cpp Work.cpp $<TARGET_OBJECTS:sparse_attn_interpreter_loops>)
use_mlir(sparse_attn_interpreter)
add_dependencies(sparse_attn_interpreter sparse_attn_dialect_inc)
target_link_libraries(sparse_attn_interpreter PUBLIC sparse_attn_compiler Threads::Threads)
