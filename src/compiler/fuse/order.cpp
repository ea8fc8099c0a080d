#include <algorithm>
#include <set>

#include "compiler/fuse/parts.h"

namespace warpsmith {
namespace {

class Orderer {
 public:
  explicit Orderer(const Fusion& fusion)
      : fusion_(fusion),
        users_(fusion.tensors.size()),
        started_(fusion.tensors.size()),
        followers_(fusion.parts.size()),
        awaited_(fusion.parts.size()) {
    for (size_t part = 0; part < fusion.parts.size(); ++part) {
      for (const int tensor : fusion.parts[part].tensors) {
        const bool changes = writes(fusion.parts[part], tensor);
        for (const size_t earlier : users_[tensor]) {
          if (earlier == part) continue;
          if ((changes || writes(fusion.parts[earlier], tensor)) && followers_[earlier].insert(part).second)
            ++awaited_[part];
        }
        users_[tensor].insert(part);
      }
      if (awaited_[part] == 0) ready_.insert(part);
    }
  }

  std::vector<size_t> run() {
    std::vector<size_t> order;
    while (!ready_.empty()) {
      const auto frees = std::ranges::find_if(ready_, [&](size_t part) { return bytes_freed(part) > 0; });
      const size_t part = order.emplace_back(ready_.extract(frees != ready_.end() ? frees : ready_.begin()).value());
      for (const int tensor : fusion_.parts[part].tensors) {
        started_[tensor] = true;
        users_[tensor].erase(part);
      }
      for (const size_t follower : followers_[part]) {
        if (--awaited_[follower] == 0) ready_.insert(follower);
      }
    }
    return order;
  }

 private:
  /// Its share of each tensor between regions that it reads, less those that it starts.
  int64_t bytes_freed(size_t part) const {
    int64_t bytes = 0;
    for (const int tensor : fusion_.parts[part].tensors) {
      if (tensor < fusion_.inputs + fusion_.outputs) continue;
      const int64_t size = fusion_.tensors[tensor].bytes();
      bytes += started_[tensor] ? size / std::ssize(users_[tensor]) : -size;
    }
    return bytes;
  }

  const Fusion& fusion_;
  std::vector<std::set<size_t>> users_;  // of each tensor, that have yet to run
  std::vector<bool> started_;
  std::vector<std::set<size_t>> followers_;
  std::vector<int> awaited_;
  std::set<size_t> ready_;
};

}  // namespace

void shorten_lives(Fusion& fusion) {
  std::vector<Fusion::Part> parts;
  for (const size_t part : Orderer(fusion).run()) parts.push_back(std::move(fusion.parts[part]));
  fusion.parts = std::move(parts);
}

}  // namespace warpsmith
