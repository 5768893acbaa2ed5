# libsparse_attn_onnxruntime.so, if onnxruntime's C headers are found. It uses the C API alone, and
# links nothing of onnxruntime's.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h HINTS ${PROJECT_SOURCE_DIR}/.venv/onnxruntime
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime
                        onnxruntime/core/session
          DOC "The folder that holds onnxruntime_c_api.h")
set(api 0)
if(EXISTS ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h)
  file(STRINGS ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h line REGEX "^#define ORT_API_VERSION")
  string(REGEX MATCH "[0-9]+" api "${line}")
endif()
if(api LESS 24)
  unset(ONNXRUNTIME_INCLUDE_DIR CACHE)
  message(STATUS "No onnxruntime operator: it needs the C headers of onnxruntime 1.24 or later. "
                 "ONNXRUNTIME_INCLUDE_DIR names their folder.")
  return()
endif()

# The tests link these objects to the simulator too.
add_library(sparse_attn_onnxruntime_objects OBJECT
  Attributes.cpp Form.cpp Inputs.cpp Kernel.cpp Library.cpp Memory.cpp Ort.cpp ShapeInference.cpp
  StrictCheck.cpp)
target_include_directories(sparse_attn_onnxruntime_objects SYSTEM PUBLIC ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(sparse_attn_onnxruntime_objects
  PUBLIC sparse_attn fmt::fmt-header-only ${CMAKE_DL_LIBS})
target_precompile_headers(sparse_attn_onnxruntime_objects PRIVATE Ort.h)
# nodelete: onnxruntime unloads a library with its last session, but the programs are kept.
target_link_options(sparse_attn_onnxruntime_objects INTERFACE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map LINKER:-z,nodelete)

add_library(sparse_attn_onnxruntime SHARED)
target_link_libraries(sparse_attn_onnxruntime PRIVATE sparse_attn_onnxruntime_objects)
set_target_properties(sparse_attn_onnxruntime PROPERTIES
  INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
