#include "runtime/device/driver.h"

#include <gtest/gtest.h>

#include <cstddef>

#ifdef WARPSMITH_HAS_CUDA_HEADER
#include <cuda.h>
#endif

namespace warpsmith::cuda {
namespace {

TEST(Driver, DeclaresWhatCudaDoes) {
#ifdef WARPSMITH_HAS_CUDA_HEADER
  const std::vector<std::pair<int64_t, int64_t>> pairs = {
      {kClockKilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE},
      {kMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {kMemoryKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE},
      {kMemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH},
      {kL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {kThreadsPerMultiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
      {kCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {kCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {kSharedBytesPerBlock, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {kStaticSharedBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES},
      {kMaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES},
      {kNonPortableClusterSize, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED},
      {kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY},
      {kJitErrorLog, CU_JIT_ERROR_LOG_BUFFER},
      {kJitErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES},
      {kCooperative, CU_LAUNCH_ATTRIBUTE_COOPERATIVE},
      {kProgrammaticStreamSerialization, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION},
      {kL2Promotion128, CU_TENSOR_MAP_L2_PROMOTION_L2_128B},
      {kCaptureThreadLocal, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL},
      {kCaptureRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {kNonBlockingStream, CU_STREAM_NON_BLOCKING},
      {kSetDependencies, CU_STREAM_SET_CAPTURE_DEPENDENCIES},
      {WhileNode().type[0], CU_GRAPH_NODE_TYPE_CONDITIONAL},
      {WhileNode().kind, CU_GRAPH_COND_TYPE_WHILE},
      {sizeof(WhileNode), sizeof(CUgraphNodeParams)},
      {offsetof(WhileNode, body), offsetof(CUgraphNodeParams, conditional.phGraph_out)},
      {offsetof(WhileNode, context), offsetof(CUgraphNodeParams, conditional.ctx)},
      {sizeof(LaunchAttribute), sizeof(CUlaunchAttribute)},
      {offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value)},
      {sizeof(LaunchConfig), sizeof(CUlaunchConfig)},
      {offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream)},
      {offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs)},
      {sizeof(TensorMap), sizeof(CUtensorMap)},
  };
  for (size_t i = 0; i < pairs.size(); ++i) EXPECT_EQ(pairs[i].first, pairs[i].second) << "pair " << i;
#else
  GTEST_SKIP() << "no cuda.h";
#endif
}

}  // namespace
}  // namespace warpsmith::cuda
