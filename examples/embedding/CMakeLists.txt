# Builds against an installed sparse-attn:
#   cmake -S examples/embedding -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
# Without the CUDA toolkit, the programs take only `cpu`.
cmake_minimum_required(VERSION 3.24)
project(SparseAttnExamples LANGUAGES C CXX)

find_package(SparseAttn 0.1 REQUIRED)
find_package(CUDAToolkit QUIET)

add_executable(attention attention.c)
add_executable(decode_loop decode_loop.cpp)
target_compile_features(decode_loop PRIVATE cxx_std_17)
foreach(target attention decode_loop)
  target_link_libraries(${target} PRIVATE SparseAttn::SparseAttn)
  if(TARGET CUDA::cudart)
    target_link_libraries(${target} PRIVATE CUDA::cudart)
    target_compile_definitions(${target} PRIVATE WITH_CUDA)
  endif()
endforeach()
