add_executable(sparse-attn Bench.cpp Compile.cpp Doctor.cpp List.cpp Main.cpp Run.cpp)
target_compile_definitions(sparse-attn PRIVATE SPARSE_ATTN_VERSION="${PROJECT_VERSION}")
target_link_libraries(sparse-attn PRIVATE sparse_attn_tools)
