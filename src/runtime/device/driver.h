#pragma once

#include <array>
#include <cstdint>

#include "runtime/device/shared_library.h"

/// The part of the CUDA driver's interface that warpsmith uses, so that it builds and loads with no CUDA installed.
namespace warpsmith::cuda {

using Handle = void*;  // a context, module, function, stream, event or graph
using Pointer = void*;

enum DeviceAttribute : int {
  kClockKilohertz = 13,
  kMultiprocessors = 16,
  kMemoryKilohertz = 36,
  kMemoryBusBits = 37,
  kL2Bytes = 38,
  kThreadsPerMultiprocessor = 39,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kSharedBytesPerBlock = 97,
};

enum FunctionAttribute : int {
  kStaticSharedBytes = 1,
  kMaxDynamicSharedBytes = 8,
  kNonPortableClusterSize = 14,
};

constexpr int kOutOfMemory = 2;
constexpr int kJitErrorLog = 5;
constexpr int kJitErrorLogBytes = 6;
constexpr int kCooperative = 2;
constexpr int kProgrammaticStreamSerialization = 6;
constexpr int kL2Promotion128 = 2;
constexpr int kCaptureThreadLocal = 1;
constexpr int kCaptureRelaxed = 2;
constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kSetDependencies = 1;

struct alignas(8) LaunchAttribute {
  int id = 0;
  alignas(8) std::array<int, 16> value = {};
};

struct LaunchConfig {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  uint32_t shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  uint32_t attribute_count;
};

struct alignas(128) TensorMap {
  std::array<uint64_t, 16> opaque;
};

/// CUgraphNodeParams, for a conditional node of the kind WHILE.
struct WhileNode {
  std::array<int, 4> type = {13};
  uint64_t handle = 0;
  int kind = 1;
  unsigned bodies = 1;
  Handle* body = nullptr;  // which the driver sets
  Handle context = nullptr;
  std::array<int64_t, 26> reserved = {};
};

struct Driver {
  void* library;
  Imported<int(unsigned)> init{library, "cuInit"};
  Imported<int(int*)> version{library, "cuDriverGetVersion"};
  Imported<int(int, const char**)> error_text{library, "cuGetErrorString"};
  Imported<int(int*)> device_count{library, "cuDeviceGetCount"};
  Imported<int(int*, int)> get_device{library, "cuDeviceGet"};
  Imported<int(char*, int, int)> device_name{library, "cuDeviceGetName"};
  Imported<int(int*, int, int)> device_attribute{library, "cuDeviceGetAttribute"};
  Imported<int(char*, int, int)> device_bus{library, "cuDeviceGetPCIBusId"};

  Imported<int(Handle*, int)> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Imported<int(Handle*)> current_context{library, "cuCtxGetCurrent"};
  Imported<int(Handle)> set_context{library, "cuCtxSetCurrent"};
  Imported<int()> synchronize{library, "cuCtxSynchronize"};
  Imported<int()> reset_persisting_l2{library, "cuCtxResetPersistingL2Cache"};

  Imported<int(size_t*, size_t*)> memory_info{library, "cuMemGetInfo_v2"};
  Imported<int(Pointer*, size_t)> allocate{library, "cuMemAlloc_v2"};
  Imported<int(Pointer)> free{library, "cuMemFree_v2"};
  Imported<int(Pointer, const void*, size_t)> upload{library, "cuMemcpyHtoD_v2"};
  Imported<int(void*, const void*, size_t)> download{library, "cuMemcpyDtoH_v2"};
  Imported<int(void*, const void*, size_t, Handle)> download_on_stream{library, "cuMemcpyDtoHAsync_v2"};
  Imported<int(Pointer, const void*, size_t)> copy{library, "cuMemcpyDtoD_v2"};
  Imported<int(Pointer, const void*, size_t, void*)> copy_on_stream{library, "cuMemcpyDtoDAsync_v2"};
  Imported<int(Pointer, uint8_t, size_t, Handle)> fill{library, "cuMemsetD8Async"};

  Imported<int(Handle*, const void*, unsigned, int*, void**)> load_module{library, "cuModuleLoadDataEx"};
  Imported<int(Handle*, Handle, const char*)> get_function{library, "cuModuleGetFunction"};
  Imported<int(int*, int, Handle)> function_attribute{library, "cuFuncGetAttribute"};
  Imported<int(Handle, int, int)> set_function_attribute{library, "cuFuncSetAttribute"};
  Imported<int(const LaunchConfig*, Handle, void**, void**)> launch{library, "cuLaunchKernelEx"};
  Imported<int(TensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*,
               int, int, int, int)>
      encode_tensor_map{library, "cuTensorMapEncodeTiled"};

  Imported<int(Handle*, unsigned)> create_stream{library, "cuStreamCreate"};
  Imported<int(Handle)> await_stream{library, "cuStreamSynchronize"};
  Imported<int(Handle)> destroy_stream{library, "cuStreamDestroy_v2"};
  Imported<int(Handle*, unsigned)> create_event{library, "cuEventCreate"};
  Imported<int(Handle)> destroy_event{library, "cuEventDestroy_v2"};
  Imported<int(Handle, Handle)> record_event{library, "cuEventRecord"};
  Imported<int(float*, Handle, Handle)> elapsed_milliseconds{library, "cuEventElapsedTime"};
  Imported<int(Handle, int)> begin_capture{library, "cuStreamBeginCapture_v2"};
  Imported<int(Handle, int*)> is_capturing{library, "cuStreamIsCapturing"};
  Imported<int(Handle, int*, uint64_t*, Handle*, const Handle**, size_t*)> capture_info{library,
                                                                                        "cuStreamGetCaptureInfo_v2"};
  Imported<int(uint64_t*, Handle, Handle, unsigned, unsigned)> create_condition{library,
                                                                                "cuGraphConditionalHandleCreate"};
  Imported<int(Handle*, Handle, const Handle*, size_t, WhileNode*)> add_node{library, "cuGraphAddNode"};
  Imported<int(Handle, Handle*, size_t, unsigned)> set_dependencies{library, "cuStreamUpdateCaptureDependencies"};
  Imported<int(Handle, Handle, const Handle*, const void*, size_t, int)> begin_capture_into{
      library, "cuStreamBeginCaptureToGraph"};
  Imported<int(Handle*, unsigned)> create_graph{library, "cuGraphCreate"};
  Imported<int(Handle, Handle*)> end_capture{library, "cuStreamEndCapture"};
  Imported<int(Handle*, Handle, unsigned long long)> instantiate_graph{library, "cuGraphInstantiateWithFlags"};
  Imported<int(Handle, Handle)> launch_graph{library, "cuGraphLaunch"};
  Imported<int(Handle)> destroy_graph{library, "cuGraphDestroy"};
  Imported<int(Handle)> destroy_graph_instance{library, "cuGraphExecDestroy"};
};

/// The started driver. Undecided, with the cause, if there is no driver or no GPU.
const Driver& driver();

/// Throws a KernelFault for an error that a running kernel caused, and Undecided for any other.
[[noreturn]] void throw_status(int status, std::string_view doing);

inline void check(int status, std::string_view doing) {
  if (status != 0) throw_status(status, doing);
}

/// The default stream answers with an error while another that it waits for is captured.
inline bool is_capturing(Handle stream) {
  int status = 0;
  return driver().is_capturing(stream, &status) != 0 || status != 0;
}

/// Makes a context current on this thread while it lives.
class ContextScope {
 public:
  explicit ContextScope(Handle context, const Driver& api = driver()) : driver_(api) {
    driver_.current_context.quietly(&previous_);
    if (previous_ == context) {
      previous_ = nullptr;
    } else {
      driver_.set_context.quietly(context);
    }
  }
  ~ContextScope() {
    if (previous_ != nullptr) driver_.set_context.quietly(previous_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& driver_;
  Handle previous_ = nullptr;
};

}  // namespace warpsmith::cuda
