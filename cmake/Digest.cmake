# Writes a source that defines `warpsmith::embedded::FUNCTION()`, a digest of the contents of the files named in LIST.
file(STRINGS ${LIST} files)
foreach(file ${files})
  file(SHA256 ${file} part)
  string(APPEND parts ${part})
endforeach()
string(SHA256 whole "${parts}")
file(WRITE ${OUTPUT} "#include <string_view>\nnamespace warpsmith::embedded {\n"
                     "std::string_view ${FUNCTION}() { return \"${whole}\"; }\n}\n")
