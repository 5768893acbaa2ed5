add_subdirectory(SparseAttn)
add_subdirectory(Tile)
