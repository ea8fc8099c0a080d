#include "verify/sim/machine/budget.h"

#include "ir/support/error.h"

namespace warpsmith::sim {

void Budget::charge(uint64_t bytes, std::string_view purpose) {
  if ((used_ += bytes) > limit_) {
    fail<Undecided>("the simulator would pass its memory limit of {} MiB with {}", limit_ >> 20, purpose);
  }
}

void* allocate_zeros(uint64_t count, size_t size) {
  void* zeros = std::calloc(count, size);
  if (!zeros) fail<Undecided>("the simulator can't allocate {} MiB to track an allocation", count * size >> 20);
  return zeros;
}

}  // namespace warpsmith::sim
