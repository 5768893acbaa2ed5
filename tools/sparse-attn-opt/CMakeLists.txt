add_executable(sparse-attn-opt Main.cpp)
use_mlir(sparse-attn-opt)
# The precompiled header is not built with -fPIE.
target_compile_options(sparse-attn-opt PRIVATE -fPIC)
target_link_libraries(sparse-attn-opt PRIVATE sparse_attn_compiler)
