# embed_files(<output.inc> <file>...) writes one `{"stem", R"(text)"},` initialiser for each file,
# and writes it again when a file changes.
function(embed_files output)
  set(content "")
  foreach(path IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH path)
    cmake_path(GET path STEM stem)
    file(READ ${path} text)
    string(APPEND content "{\"${stem}\", R\"embedded(${text})embedded\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${output}.new "${content}")
  file(COPY_FILE ${CMAKE_CURRENT_BINARY_DIR}/${output}.new ${CMAKE_CURRENT_BINARY_DIR}/${output}
       ONLY_IF_DIFFERENT)
endfunction()
