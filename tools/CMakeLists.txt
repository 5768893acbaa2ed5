add_subdirectory(common)
add_subdirectory(sparse-attn)
add_subdirectory(sparse-attn-opt)
