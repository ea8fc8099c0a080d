# The public C++ API: one shared library with the whole engine in it, and the worker beside it.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(warpsmith SHARED ${PROJECT_SOURCE_DIR}/src/apps/api/kernels.cpp)
add_library(warpsmith::warpsmith ALIAS warpsmith)
target_link_libraries(warpsmith PRIVATE tune)
target_include_directories(warpsmith PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(warpsmith PUBLIC cxx_std_20)
set_target_properties(warpsmith PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.${PROJECT_VERSION_MINOR})
add_dependencies(warpsmith warpsmith-worker)

# The C library that runs exports for Vulkan. It holds no compiler.
add_library(warpsmith_runtime SHARED ${PROJECT_SOURCE_DIR}/src/apps/runtime/runtime.cpp)
add_library(warpsmith::warpsmith_runtime ALIAS warpsmith_runtime)
target_link_libraries(warpsmith_runtime PRIVATE deploy vulkan)
target_link_options(warpsmith_runtime PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed LINKER:-z,defs)
target_include_directories(warpsmith_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(warpsmith_runtime PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warpsmith)
write_basic_package_version_file(warpsmith-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS warpsmith warpsmith_runtime EXPORT warpsmith COMPONENT library)
install(TARGETS warpsmith-worker DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT library)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE COMPONENT library)
install(EXPORT warpsmith FILE warpsmith-config.cmake NAMESPACE warpsmith:: DESTINATION ${package_folder} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/warpsmith-config-version.cmake DESTINATION ${package_folder} COMPONENT library)

if(WARPSMITH_TESTS)
  add_executable(example_softmax ${PROJECT_SOURCE_DIR}/examples/cpp/softmax.cpp)
  target_link_libraries(example_softmax PRIVATE warpsmith)
  add_executable(example_train ${PROJECT_SOURCE_DIR}/examples/c/train.c)
  target_link_libraries(example_train PRIVATE warpsmith_runtime)
  add_executable(shared_device ${PROJECT_SOURCE_DIR}/tests/apps/runtime/shared_device.c)
  target_link_libraries(shared_device PRIVATE warpsmith_runtime Vulkan::Headers -lvulkan)
  add_test(NAME installed_package COMMAND ${PROJECT_SOURCE_DIR}/tests/apps/api/installed_package ${PROJECT_BINARY_DIR})

  add_executable(test_api ${PROJECT_SOURCE_DIR}/tests/apps/api/api_test.cpp)
  target_link_libraries(test_api PRIVATE warpsmith GTest::gmock GTest::gtest_main)
  add_test(NAME api COMMAND test_api)
endif()
