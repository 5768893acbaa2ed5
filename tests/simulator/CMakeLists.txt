set(Boost_USE_STATIC_LIBS ON)
find_package(Boost CONFIG REQUIRED COMPONENTS context)

embed_files(KernelHeaders.inc kernel/Instructions.h kernel/Wrappers.cuh)
add_library(sparse_attn_simulator STATIC
  AllTimings.cpp HostLibrary.cpp Simulator.cpp SmallKernel.cpp
  engine/AsyncCopies.cpp engine/Barriers.cpp engine/Block.cpp engine/GlobalMemory.cpp
  engine/Products.cpp engine/Scheduler.cpp engine/SharedMemory.cpp engine/TensorMap.cpp
  engine/Transfers.cpp engine/WgmmaQueue.cpp)
target_compile_options(sparse_attn_simulator PRIVATE -O2)
set_source_files_properties(HostLibrary.cpp PROPERTIES COMPILE_DEFINITIONS
  "SIMULATOR_COMPILER=\"${CMAKE_CXX_COMPILER}\";SIMULATOR_CACHE=\"${CMAKE_CURRENT_BINARY_DIR}/kernels\"")
target_link_libraries(sparse_attn_simulator
  PUBLIC sparse_attn_support fmt::fmt-header-only PRIVATE Boost::context ${CMAKE_DL_LIBS})

add_executable(sparse-attn-sim Main.cpp)
target_link_libraries(sparse-attn-sim PRIVATE sparse_attn_simulator sparse_attn_tools)

add_subdirectory(tests)
