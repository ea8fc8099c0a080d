#pragma once

#include <functional>
#include <span>

#include "compiler/executable/executable.h"

namespace warpsmith {

/// Makes one executable of the launches of several, which pass tensors through its buffers.
class Linker {
 public:
  using Buffer = Executable::Buffer;

  /// One that is `updated` has an output for its new value, and is written in place.
  Buffer input(TensorSpec spec, bool updated = false);
  /// It grows to hold whatever a part has in it.
  Buffer scratch(std::string name, DType dtype);

  /// Appends the launches of `part`, which has no loops, with these buffers for its inputs and outputs. Its sources are
  /// those of the whole from `first_source` on.
  void call(const Executable& part, int first_source, std::span<const Buffer> inputs, std::span<const Buffer> outputs);
  /// What `body` appends repeats for as long as a bool holds.
  void repeat(const Buffer& condition, int64_t limit, const std::function<void()>& body);

  Executable finish(std::vector<Executable::Source> sources);

 private:
  void make_room(const Buffer& buffer, int64_t bytes);

  Executable whole_;
  std::optional<Buffer> parts_workspace_;  // which they use in turn
};

}  // namespace warpsmith
