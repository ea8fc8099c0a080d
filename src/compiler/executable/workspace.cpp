#include <algorithm>
#include <climits>
#include <numeric>

#include "compiler/executable/executable.h"

namespace warpsmith {
namespace {

constexpr int64_t kScratchAlignment = 256;

struct Life {
  int first = INT_MAX;
  int last = -1;
};

std::vector<Life> scratch_lives(const Executable& executable) {
  std::vector<Life> lives(executable.scratch.size());
  for (int n = 0; n < std::ssize(executable.launches); ++n) {
    for (const Executable::Argument& argument : executable.launches[n].arguments) {
      const auto* map = std::get_if<Executable::TensorMap>(&argument);
      const auto* buffer = map != nullptr ? &map->buffer : std::get_if<Executable::Buffer>(&argument);
      if (buffer == nullptr || buffer->kind != Executable::Buffer::Kind::Scratch) continue;
      lives[buffer->index] = {std::min(lives[buffer->index].first, n), n};
    }
  }
  for (const Executable::Loop& loop : executable.loops) {
    if (loop.condition && loop.condition->kind == Executable::Buffer::Kind::Scratch) {
      Life& life = lives[loop.condition->index];
      life.last = std::max(life.last, loop.first);
    }
    // A later step may read what an earlier one left.
    for (Life& life : lives) {
      if (life.first < loop.end && life.last >= loop.first)
        life = {std::min(life.first, loop.first), std::max(life.last, loop.end - 1)};
    }
  }
  return lives;
}

}  // namespace

// The largest buffers are placed first, each in the lowest gap that holds it.
void plan_workspace(Executable& executable) {
  auto& scratch = executable.scratch;
  const std::vector<Life> lives = scratch_lives(executable);
  const auto bytes = [&](int n) { return ceil_div(scratch[n].spec.bytes(), kScratchAlignment) * kScratchAlignment; };
  std::vector<int> order(scratch.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, bytes);

  std::vector<int> placed;  // by offset
  executable.workspace_bytes = 0;
  for (const int n : order) {
    int64_t offset = 0;
    for (const int other : placed) {
      if (lives[other].last < lives[n].first || lives[n].last < lives[other].first) continue;
      if (offset + bytes(n) <= scratch[other].offset) break;
      offset = std::max(offset, scratch[other].offset + bytes(other));
    }
    scratch[n].offset = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](int other) { return scratch[other].offset; }), n);
    executable.workspace_bytes = std::max(executable.workspace_bytes, offset + bytes(n));
  }
}

}  // namespace warpsmith
