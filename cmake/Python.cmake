# The extension module warpsmith._engine. A wheel installs it; a development build puts it in python/warpsmith/.
# Python_EXECUTABLE chooses the interpreter, which must have nanobind.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/bindings/*.cpp)
nanobind_add_module(_engine NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${bindings})
warpsmith_unity(_engine ${bindings})
target_link_libraries(_engine PRIVATE engine)
add_dependencies(_engine warpsmith-worker)

# Its types, for mypy and editors.
add_custom_command(TARGET _engine POST_BUILD WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
                   COMMAND ${Python_EXECUTABLE} -m nanobind.stubgen --quiet --import $<TARGET_FILE_DIR:_engine>
                           --module _engine --output-file $<TARGET_FILE_DIR:_engine>/_engine.pyi)

if(SKBUILD)
  install(FILES $<TARGET_FILE_DIR:_engine>/_engine.pyi DESTINATION warpsmith COMPONENT python)
  install(TARGETS _engine warpsmith-worker DESTINATION warpsmith COMPONENT python)
else()
  set_target_properties(_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/warpsmith)
  # The engine looks for the worker beside itself.
  add_custom_command(TARGET _engine POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:warpsmith-worker> $<TARGET_FILE_DIR:_engine>)
  set_property(TARGET _engine APPEND PROPERTY LINK_DEPENDS $<TARGET_FILE:warpsmith-worker>)
endif()
