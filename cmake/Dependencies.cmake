# Each library comes from the system when it is there, and from a pinned release otherwise.
include(FetchContent)
find_package(Threads REQUIRED)

FetchContent_Declare(fmt GIT_REPOSITORY https://github.com/fmtlib/fmt GIT_TAG 9.1.0 GIT_SHALLOW ON FIND_PACKAGE_ARGS 9)
FetchContent_Declare(nlohmann_json GIT_REPOSITORY https://github.com/nlohmann/json GIT_TAG v3.11.3 GIT_SHALLOW ON
                     FIND_PACKAGE_ARGS 3.10)
set(JUST_INSTALL_CEREAL ON CACHE BOOL "Leave out cereal's own tests and examples")
FetchContent_Declare(cereal GIT_REPOSITORY https://github.com/USCiLab/cereal GIT_TAG v1.3.2 GIT_SHALLOW ON
                     FIND_PACKAGE_ARGS 1.3.2)
FetchContent_MakeAvailable(fmt nlohmann_json cereal)

add_library(warpsmith_fmt INTERFACE)
target_link_libraries(warpsmith_fmt INTERFACE $<IF:$<BOOL:${WARPSMITH_SELF_CONTAINED}>,fmt::fmt-header-only,fmt::fmt>)

# For SHA-256. It is linked in and hidden, since a Python process may hold other libraries that use the same names.
find_library(LIBMD libmd.a)
if(LIBMD)
  add_library(warpsmith_md INTERFACE)
  target_link_libraries(warpsmith_md INTERFACE ${LIBMD})
  target_link_options(warpsmith_md INTERFACE LINKER:--exclude-libs,libmd.a)
else()
  FetchContent_Declare(libmd GIT_REPOSITORY https://github.com/guillemj/libmd GIT_TAG 1.0.4 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(libmd)
  file(CONFIGURE OUTPUT ${libmd_BINARY_DIR}/config.h CONTENT "")
  add_library(warpsmith_md STATIC ${libmd_SOURCE_DIR}/src/sha2.c)
  set_target_properties(warpsmith_md PROPERTIES C_VISIBILITY_PRESET hidden)
  target_include_directories(warpsmith_md SYSTEM PUBLIC ${libmd_SOURCE_DIR}/include PRIVATE ${libmd_BINARY_DIR})
endif()

# Only Vulkan's headers: its loader is opened at run time.
FetchContent_Declare(VulkanHeaders GIT_REPOSITORY https://github.com/KhronosGroup/Vulkan-Headers GIT_TAG sdk-1.3.239.0
                     GIT_SHALLOW ON FIND_PACKAGE_ARGS)
FetchContent_MakeAvailable(VulkanHeaders)

find_package(SPIRV-Tools-opt QUIET)  # Debian's glslang links it, and does not look for it
find_package(SPIRV-Tools-link QUIET)
set(ENABLE_OPT OFF CACHE BOOL "Leave SPIRV-Tools out of glslang")
set(ENABLE_GLSLANG_BINARIES OFF CACHE BOOL "Leave out glslang's programs")
FetchContent_Declare(glslang GIT_REPOSITORY https://github.com/KhronosGroup/glslang GIT_TAG 14.0.0 GIT_SHALLOW ON
                     FIND_PACKAGE_ARGS CONFIG)
FetchContent_MakeAvailable(glslang)
add_library(warpsmith_glslang INTERFACE)
target_link_libraries(warpsmith_glslang INTERFACE glslang::SPIRV glslang::glslang glslang::glslang-default-resource-limits)
# A driver in the same process may hold another version of it.
target_link_options(warpsmith_glslang INTERFACE LINKER:--exclude-libs,ALL)

# The shared library, which Python needs too: Debian's static one can't go into an extension module.
find_package(SQLite3 QUIET)
if(SQLite3_FOUND)
  add_library(warpsmith_sqlite INTERFACE)
  target_link_libraries(warpsmith_sqlite INTERFACE SQLite::SQLite3)
else()
  FetchContent_Declare(sqlite URL https://www.sqlite.org/2022/sqlite-amalgamation-3400100.zip DOWNLOAD_EXTRACT_TIMESTAMP ON)
  FetchContent_MakeAvailable(sqlite)
  add_library(warpsmith_sqlite STATIC ${sqlite_SOURCE_DIR}/sqlite3.c)
  target_include_directories(warpsmith_sqlite SYSTEM PUBLIC ${sqlite_SOURCE_DIR})
  target_compile_definitions(warpsmith_sqlite PRIVATE SQLITE_ENABLE_FTS5)
  target_link_libraries(warpsmith_sqlite PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endif()

if(WARPSMITH_TESTS)
  FetchContent_Declare(GTest GIT_REPOSITORY https://github.com/google/googletest GIT_TAG v1.14.0 GIT_SHALLOW ON
                       FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(GTest)
  enable_testing()
endif()
