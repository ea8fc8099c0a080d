#include "apps/sparse/structure.h"

#include <algorithm>

#include "apps/sparse/profile.h"
#include "ir/support/error.h"
#include "ir/support/parallel.h"
#include "ir/support/tensor_spec.h"

namespace warpsmith::sparse {

Structure::Structure(std::vector<int32_t> offsets, std::vector<Indices> indices)
    : offsets_(std::move(offsets)), indices_(std::move(indices)) {
  if (offsets_.empty() || offsets_[0] != 0) fail("the row offsets of a sparse matrix must start with 0");
  if (const auto fall = std::ranges::is_sorted_until(offsets_); fall != offsets_.end()) {
    fail("row {} of a sparse matrix ends before it starts", fall - offsets_.begin() - 1);
  }
  ensure(!indices_.empty(), "a structure has columns");
  for (const Indices& each : indices_) {
    if (each.bound < 0 || each.bound > INT32_MAX) fail("a sparse matrix can't have {} columns", each.bound);
    if (std::ssize(each.values) != entries()) {
      fail("the row offsets of a sparse matrix count {} entries, but it has {}", entries(), each.values.size());
    }
    for_runs(entries(), 1 << 20, [&](int64_t first, int64_t end) {
      for (int64_t n = first; n < end; ++n) {
        if (each.values[n] < 0 || each.values[n] >= each.bound)
          fail("entry {} of a sparse matrix is in column {}, but there are {}", n, each.values[n], each.bound);
      }
    });
  }
}

Structure::~Structure() = default;

const Profile& Structure::profile() const {
  std::call_once(profiled_, [&] { profile_ = std::make_unique<Profile>(*this); });
  return *profile_;
}

void for_runs(int64_t count, int64_t run, const std::function<void(int64_t, int64_t)>& work) {
  parallel_for(ceil_div(count, run), [&](size_t n) {
    const int64_t first = static_cast<int64_t>(n) * run;
    work(first, std::min(count, first + run));
  });
}

}  // namespace warpsmith::sparse
