#include "compiler/schedule/overwriting.h"

#include <algorithm>

namespace warpsmith::schedule {
namespace {

/// The loads of `read` that a store to `written` follows in their block, at the same place and under the same guard.
int loads_before_own_store(const Block& block, const std::string& read, const std::string& written) {
  int count = 0;
  for (auto statement = block.begin(); statement != block.end(); ++statement) {
    const auto count_in_body = [&](const auto& x) {
      if constexpr (requires { x.body; }) count += loads_before_own_store(x.body, read, written);
    };
    std::visit(count_in_body, statement->action);
    const auto* load = std::get_if<Load>(&statement->action);
    if (load == nullptr || load->from.buffer != read) continue;
    count += std::any_of(statement, block.end(), [&](const Statement& later) {
      const auto* store = std::get_if<Store>(&later.action);
      return store != nullptr && store->to.buffer == written && store->to.offset == load->from.offset &&
             store->guard == load->guard && !store->reducer;
    });
  }
  return count;
}

}  // namespace

bool reads_only_its_own(const Kernel& kernel, const std::string& read, const std::string& written) {
  UseCounts uses;
  count_uses(kernel.body, uses);
  return std::ranges::count(kernel.maps, read, &TensorMap::array) == 0 &&
         uses[read] == loads_before_own_store(kernel.body, read, written);
}

}  // namespace warpsmith::schedule
