#include "verify/sim/machine/ranges.h"

#include <algorithm>

#include "ir/support/error.h"

namespace warpsmith::sim {
namespace {

constexpr uint64_t kMaxAllocationBytes = uint64_t{1} << 40;

uint64_t start_of(const Allocation& allocation) { return reinterpret_cast<uint64_t>(allocation.data); }
uint64_t end_of(const Allocation& allocation) { return start_of(allocation) + allocation.bytes; }

}  // namespace

Memory::Memory() : ranges_(std::make_unique<Ranges>()) {}
Memory::~Memory() = default;
Memory::Memory(Memory&&) noexcept = default;
Memory& Memory::operator=(Memory&&) noexcept = default;

void Memory::add(Allocation allocation) {
  if (allocation.bytes == 0) return;
  if (!allocation.data) fail("the allocation '{}' has {} bytes at a null address", allocation.name, allocation.bytes);
  if (allocation.bytes > kMaxAllocationBytes) {
    fail<Undecided>("the allocation '{}' has {} bytes, and the simulator's limit is {} GiB", allocation.name,
                    allocation.bytes, kMaxAllocationBytes >> 30);
  }
  std::erase_if(ranges_->all, [&](const Ranges::Range& range) {
    const Allocation& old = range.allocation;
    if (end_of(old) <= start_of(allocation) || end_of(allocation) <= start_of(old)) return false;
    uint64_t end = std::max(end_of(old), end_of(allocation));
    if (start_of(old) <= start_of(allocation)) {
      allocation.name = old.name;
      allocation.data = old.data;
    }
    allocation.bytes = end - start_of(allocation);
    allocation.read_only &= old.read_only;
    allocation.initialised |= old.initialised || range.written;
    return true;
  });
  ranges_->all.push_back({std::move(allocation), nullptr});
}

}  // namespace warpsmith::sim
