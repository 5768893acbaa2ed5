# The inner loops see no MLIR, and so are optimised fully.
add_library(sparse_attn_interpreter_loops OBJECT
  Ranking.cpp Rounding.cpp Tally.cpp Tensor.cpp Vectors.cpp)
target_link_libraries(sparse_attn_interpreter_loops PRIVATE fmt::fmt-header-only)

add_library(sparse_attn_interpreter STATIC
  Attend.cpp Cost.cpp Environment.cpp Gate.cpp Instructions.cpp Interpreter.cpp List.cpp Merge.cpp
  Patterns.cpp Pool.cpp RmsNorm.cpp Rope.cpp RowProgram.cpp ScalarRegion.cpp Score.cpp Select.cpp
  Survey.cpp Work.cpp $<TARGET_OBJECTS:sparse_attn_interpreter_loops>)
target_sources(sparse_attn_interpreter PRIVATE AttendGradient.cpp Gradients.cpp Losses.cpp
  PoolGradient.cpp)
target_sources(sparse_attn_interpreter PRIVATE
  Effects.cpp RequestOutputs.cpp Requests.cpp Storage.cpp)
use_mlir(sparse_attn_interpreter)
add_dependencies(sparse_attn_interpreter sparse_attn_dialect_inc)
target_link_libraries(sparse_attn_interpreter PUBLIC sparse_attn_compiler Threads::Threads
                                              PRIVATE fmt::fmt-header-only)
