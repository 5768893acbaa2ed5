add_executable(sparse-attn-opt Main.cpp)
use_mlir(sparse-attn-opt)
target_link_libraries(sparse-attn-opt PRIVATE sparse_attn_compiler)
