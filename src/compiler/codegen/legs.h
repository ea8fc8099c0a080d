#pragma once

#include <vector>

#include "compiler/executable/executable.h"

namespace warpsmith {

/// Some consecutive launches of an executable, which can run by themselves. A slot numbers a buffer of the whole: its
/// inputs come first, then its outputs, and then its scratch buffers. An output that updates an input is in no leg.
struct Leg {
  Executable executable;
  std::vector<size_t> inputs;   // slots
  std::vector<size_t> outputs;  // slots, which need no memory before this leg, or are inputs that it updates
  std::vector<size_t> ended;    // slots that are not needed after it
};

/// Less than this is not worth the host's time for more allocations.
constexpr int64_t kLeastLegSaving = int64_t{16} << 20;

/// Cuts generated code, so that a caller who allocates and frees between the legs holds little more than is live at
/// the fullest launch. It may free the `expiring` inputs. Empty if that would save less than `least_saving` bytes.
std::vector<Leg> cut_into_legs(const Executable& whole, const std::vector<bool>& expiring, int64_t least_saving);

/// Puts a scratch buffer in the memory of an expiring input, where the input's last launch makes one from the other
/// and that lowers the peak. Gives those inputs, which nothing else may hold. `whole` is then only fit to be cut.
std::vector<size_t> overwrite_inputs(Executable& whole, const std::vector<bool>& expiring);

}  // namespace warpsmith
