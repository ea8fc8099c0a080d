#pragma once

#include <cstddef>
#include <functional>

namespace warpsmith {

/// Calls `work` for 0 to `count` - 1 on all cores. If any call throws, the first such error is thrown at the end.
void parallel_for(size_t count, const std::function<void(size_t)>& work);

}  // namespace warpsmith
