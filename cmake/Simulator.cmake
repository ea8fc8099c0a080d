# The interpreter needs vectorised loops in every build, and exactly the arithmetic that it spells out.
target_compile_options(sim PRIVATE -O2 -ffp-contract=off -fno-math-errno)

if(WARPSMITH_TESTS)
  add_executable(benchmark_simulator EXCLUDE_FROM_ALL benchmarks/simulator.cpp)
  target_link_libraries(benchmark_simulator PRIVATE devices)
endif()

# The parser and the simulator read other people's PTX, so only they and their tests pay for the sanitizers.
set(WARPSMITH_SANITIZERS "" CACHE STRING "A value of -fsanitize for the PTX parser and the simulator")
if(WARPSMITH_SANITIZERS)
  foreach(target ptx sim)
    target_compile_options(${target} PRIVATE -O1 -g1 -fsanitize=${WARPSMITH_SANITIZERS} -fno-sanitize-recover=all)
    target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
    target_link_options(${target} INTERFACE -fsanitize=${WARPSMITH_SANITIZERS})
  endforeach()
endif()

if(WARPSMITH_SANITIZERS MATCHES fuzzer)
  add_executable(ptx_fuzzer fuzz/ptx_fuzzer.cpp)
  target_link_libraries(ptx_fuzzer PRIVATE sim)
  target_link_options(ptx_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
