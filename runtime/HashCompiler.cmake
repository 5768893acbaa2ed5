# Run at build time with ROOT, OUTPUT and SALT. Writes a hash of the compiler's sources as a C++
# string, and leaves the file alone if the hash is the same.
set(patterns)
foreach(folder support dialect compiler codegen)
  foreach(extension h cpp td cuh)
    list(APPEND patterns ${ROOT}/${folder}/*.${extension})
  endforeach()
endforeach()
file(GLOB_RECURSE sources RELATIVE ${ROOT} ${patterns})

set(hashes ${SALT})
foreach(source IN LISTS sources)
  file(SHA256 ${ROOT}/${source} hash)
  string(APPEND hashes " ${source} ${hash}")
endforeach()
string(SHA256 identity "${hashes}")
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "\"${identity}\"\n")
