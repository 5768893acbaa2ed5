add_library(sparse_attn_support STATIC ElementType.cpp Expr.cpp Floats.cpp)
