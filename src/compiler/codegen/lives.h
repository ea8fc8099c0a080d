#pragma once

#include <climits>
#include <span>
#include <vector>

#include "compiler/executable/executable.h"

namespace warpsmith {

/// Whether there are launches, each of which runs once and on whole buffers. `Lives` is only for such code.
bool has_plain_lives(const Executable& executable);

/// So much more than `bytes` is not worth a change.
constexpr int64_t slack_of(int64_t bytes) { return bytes / 128; }

/// What a caller holds of generated code's buffers, if it allocates each at its first launch and frees it after its
/// last. It frees only the `expiring` inputs. Launches are counted in the order in which they run.
class Lives {
 public:
  struct Slot {
    Executable::Buffer::Kind kind = Executable::Buffer::Kind::Input;
    const TensorSpec* spec = nullptr;
    int64_t bytes = 0;    // that the caller's timing decides on
    int first = INT_MAX;  // the launches over which it is held
    int last = -1;
  };

  /// A launch ends an expiring input, and may start a scratch buffer in its memory.
  struct Overwrite {
    int launch = 0;
    int input = 0;
    int scratch = 0;
  };

  /// It refers to `executable`, whose launches run as they are listed.
  Lives(const Executable& executable, const std::vector<bool>& expiring);

  /// `order` has the numbers of all the launches.
  void run_in(std::span<const int> order);

  /// The inputs, the outputs, and then the scratch buffers.
  const std::vector<Slot>& slots() const { return slots_; }
  size_t slot_of(const Executable::Buffer& buffer) const;
  const std::vector<Overwrite>& overwrites() const { return overwrites_; }

  /// The bytes that the launches from `first` to `last` hold between them.
  int64_t held(int first, int last) const;
  std::vector<int64_t> held_at_each() const;
  std::vector<int64_t> held_with_overwrites() const;
  /// By a caller that allocates all at once.
  int64_t held_uncut() const;

 private:
  void find_overwrites(const Executable::Launch& launch, int place);

  const Executable& executable_;
  std::vector<Slot> unused_;  // as they would be if no launch named them
  std::vector<Slot> slots_;
  std::vector<Overwrite> overwrites_;
};

}  // namespace warpsmith
