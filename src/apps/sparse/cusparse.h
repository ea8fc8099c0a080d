// cuSPARSE as a baseline. It is opened at run time, and never computes a result of warpsmith's.
#pragma once

#include <optional>
#include <string>

#include "runtime/device/device.h"

namespace warpsmith::sparse {

/// A matrix in device memory, with i32 offsets and columns.
struct DeviceMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t entries = 0;
  void* offsets = nullptr;
  void* indices = nullptr;
  void* values = nullptr;
};

/// Dense operands are row-major, with `width` columns.
struct LibraryCall {
  enum class Kind : uint8_t { Spmv, Spmm, Sddmm, Spgemm };
  Kind kind = Kind::Spmv;
  DeviceMatrix matrix;
  DeviceMatrix right_matrix;  // Spgemm
  DType dtype = DType::F32;   // of the values and the dense operands
  int64_t width = 1;
  void* right = nullptr;
  void* left = nullptr;     // Sddmm
  void* out = nullptr;      // the values, where the result is sparse
  int64_t out_entries = 0;  // Spgemm
};

struct Comparison {
  double microseconds = 0;
  std::optional<double> library_microseconds;
  std::string library_algorithm;  // the fastest, or why there is none

  /// The calls after which the time that they save has made up for planning; nothing if they save none.
  std::optional<int64_t> calls_to_pay(double planning_seconds) const;
};

/// Times `ours` in turn with each of cuSPARSE's algorithms for compressed rows. Their descriptors, buffers and
/// preprocessing are made beforehand. cuSPARSE's result is left in `call.out`.
Comparison race_cusparse(Device& gpu, const StreamWork& ours, const LibraryCall& call);

}  // namespace warpsmith::sparse
