# Names in anonymous namespaces are unique within a folder, as tools/tidy checks, but not within a target.
function(warpsmith_unity target)
  if(WARPSMITH_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    # g++ takes an included source for a header, whose classes should not hold types of an anonymous namespace.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    foreach(source ${ARGN})
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endif()
endfunction()

# warpsmith_module(FOLDER USES ... [TESTS_USE ...]) builds src/FOLDER as a library, named NAME after the folder's last
# part, and tests/FOLDER as the program test_NAME. The subfolders of a layer are modules of their own.
function(warpsmith_module folder)
  cmake_parse_arguments(MODULE "" "" "USES;TESTS_USE" ${ARGN})
  cmake_path(GET folder FILENAME name)
  set(glob GLOB_RECURSE)
  if(name STREQUAL folder)
    set(glob GLOB)
  endif()
  file(${glob} sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp)
  add_library(${name} STATIC ${sources})
  warpsmith_unity(${name} ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PUBLIC ${MODULE_USES})

  file(${glob} tests CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  if(WARPSMITH_TESTS AND tests)
    add_executable(test_${name} ${tests})
    warpsmith_unity(test_${name} ${tests})
    target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_compile_options(test_${name} PRIVATE -O0)
    target_link_libraries(test_${name} PRIVATE ${name} ${MODULE_TESTS_USE} GTest::gmock GTest::gtest_main)
    add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endfunction()

# The generated header warpsmith/embedded.h declares what the two functions below define.
add_library(embedded INTERFACE)
target_include_directories(embedded INTERFACE ${PROJECT_BINARY_DIR}/embedded)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/embedded/warpsmith/embedded.h CONTENT "#pragma once
#include <string_view>
namespace warpsmith::embedded {
std::string_view $<JOIN:$<TARGET_PROPERTY:embedded,FUNCTIONS>,()$<COMMA> >();
}
")

function(warpsmith_add_embedded target function source)
  set_property(TARGET embedded APPEND PROPERTY FUNCTIONS ${function})
  target_link_libraries(${target} PUBLIC embedded)
  target_sources(${target} PRIVATE ${source})
endfunction()

# warpsmith_embed(TARGET FUNCTION FILE) defines `std::string_view warpsmith::embedded::FUNCTION()`, the text of FILE.
function(warpsmith_embed target function file)
  set(output ${PROJECT_BINARY_DIR}/embedded/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${file} -DOUTPUT=${output} -DFUNCTION=${function}
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${PROJECT_SOURCE_DIR}/${file} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
  warpsmith_add_embedded(${target} ${function} ${output})
endfunction()

# warpsmith_digest(TARGET FUNCTION GLOB...) defines such a function as a digest of the files that match.
function(warpsmith_digest target function)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(output ${PROJECT_BINARY_DIR}/embedded/${function}.cpp)
  string(JOIN "\n" lines ${files})
  file(GENERATE OUTPUT ${output}.list CONTENT "${lines}\n")
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DLIST=${output}.list -DOUTPUT=${output} -DFUNCTION=${function}
            -P ${PROJECT_SOURCE_DIR}/cmake/Digest.cmake
    DEPENDS ${files} ${output}.list ${PROJECT_SOURCE_DIR}/cmake/Digest.cmake)
  warpsmith_add_embedded(${target} ${function} ${output})
endfunction()
