#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "verify/judge/problem.h"

namespace warpsmith {

/// The tensors of a call in one block of device memory, with a guard zone on both sides of each. Its plan depends only
/// on the signature, so the block can be copied to another process.
class Arena {
 public:
  /// Uses `memory` if it is given, which holds at least `bytes_for(signature)`.
  Arena(Device& device, Signature signature, Memory memory = nullptr);
  static int64_t bytes_for(const Signature& signature);

  Device& device() const { return *device_; }
  const Signature& signature() const { return signature_; }
  void* data() const { return memory_.get(); }
  int64_t bytes() const { return bytes_; }
  /// Where the inputs end and the outputs begin.
  int64_t outputs_offset() const { return bytes_for({.inputs = signature_.inputs, .lent = signature_.lent}); }
  InputPointers inputs() const { return {inputs_.data(), inputs_.size()}; }
  OutputPointers writable_inputs() const { return inputs_; }
  OutputPointers outputs() const { return outputs_; }

  /// Sets every byte. The default is NaN in every float type, so a read past a tensor spoils the result. The guard
  /// zones of outputs get bytes of their own, so that what a kernel carries over from past an input shows there.
  void poison(uint8_t byte) const;
  /// Where a guard zone no longer holds what `poison(byte)` put there, such as "4 bytes after y".
  std::optional<std::string> broken_guard(uint8_t byte) const;

 private:
  struct Guard {
    const TensorSpec* tensor;
    char* start;
    bool after;
    uint8_t byte;
  };

  std::vector<Guard> guards(uint8_t poison) const;

  Device* device_;
  Signature signature_;
  int64_t bytes_;
  Memory memory_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
};

/// A checksum of a tensor's elements in row-major order.
uint64_t checksum(Device& device, const void* data, const TensorSpec& spec);

}  // namespace warpsmith
