#include <algorithm>

#include "compiler/megakernel/footprints.h"

namespace warpsmith::megakernel {
namespace {

/// What a task reads of the `wanted` buffers, in the order of its blocks, as far as it may be prefetched.
std::vector<Prefetch> reads_of(const Task& task, const Schedule& schedule, const Footprints& footprints,
                               const std::vector<bool>& wanted, const Prefetching& how) {
  std::vector<Prefetch> reads;
  int64_t bytes = 0;
  for (int block = task.first; block < task.first + task.blocks && bytes < how.window; ++block) {
    for (const auto& [buffer, range, writes] : footprints.of(task.launch, block, 1)) {
      const TensorSpec& spec = schedule.buffers[buffer].spec;
      const int64_t length = range.high - range.low + 1;
      // A range that spans most of a buffer is what an index from data gives, or else is one that all blocks read.
      const bool vague = 2 * length > spec.span() && length * size_of(spec.dtype) > how.window / 4;
      if (writes || !wanted[buffer] || spec.alignment < 16 || vague) continue;
      Prefetch read{buffer, range.low, length};
      for (const Prefetch& known : reads) {
        const int64_t end = known.first + known.elements;
        if (known.buffer == buffer && known.first <= read.first && read.first < end)
          read = {buffer, end, read.first + read.elements - end};
      }
      if (read.elements * size_of(spec.dtype) < 16) continue;
      reads.push_back(read);
      bytes += read.elements * size_of(spec.dtype);
    }
  }
  return reads;
}

/// What a queue will read, handed out in order.
class ReadStream {
 public:
  ReadStream(const Schedule& schedule, std::vector<std::vector<Prefetch>> of_tasks)
      : schedule_(schedule), left_(std::move(of_tasks)), fetched_(left_.size()) {}

  /// The next reads, up to `bytes`, and until `window` bytes wait in the cache.
  std::vector<Prefetch> take(int64_t bytes, int64_t window) {
    std::vector<Prefetch> taken;
    for (const int64_t limit = std::min(ahead_ + bytes, window); next_ < left_.size() && ahead_ < limit;) {
      if (left_[next_].empty()) {
        ++next_;
        continue;
      }
      Prefetch& read = left_[next_].front();
      const int size = size_of(schedule_.buffers[read.buffer].spec.dtype);
      const int64_t elements = std::min(read.elements, ceil_div(limit - ahead_, size));
      taken.push_back({read.buffer, read.first, elements});
      fetched_[next_] += elements * size;
      ahead_ += elements * size;
      read = {read.buffer, read.first + elements, read.elements - elements};
      if (read.elements == 0) left_[next_].erase(left_[next_].begin());
    }
    return taken;
  }

  void end(size_t task) {
    ahead_ -= fetched_[task];
    next_ = std::max(next_, task + 1);
  }

 private:
  const Schedule& schedule_;
  std::vector<std::vector<Prefetch>> left_;
  std::vector<int64_t> fetched_;  // bytes, for each task
  int64_t ahead_ = 0;
  size_t next_ = 0;
};

void plan_chain(Chain& chain, const Schedule& schedule, const Footprints& footprints, const Prefetching& how) {
  std::vector<bool> wanted = footprints.written_by(chain);
  for (size_t n = 0; n < wanted.size(); ++n)
    wanted[n] = !wanted[n] || (how.with_state && schedule.buffers[n].kind != schedule::Buffer::Kind::Scratch);
  for (Queue& queue : chain.queues) {
    std::vector<std::vector<Prefetch>> reads;
    for (const Task& task : queue) reads.push_back(reads_of(task, schedule, footprints, wanted, how));
    ReadStream stream(schedule, std::move(reads));
    for (size_t n = 0; n < queue.size(); ++n) {
      const int launches_awaited = n == 0 ? 1 : queue[n].launch - queue[n - 1].launch;
      queue[n].prefetches = stream.take(how.step * launches_awaited, how.window);
      stream.end(n);
    }
  }
}

}  // namespace

void plan_prefetches(Megakernel& megakernel, const Target& target, const Prefetching& how) {
  const Footprints footprints(megakernel, target);
  for (Chain& chain : megakernel.chains) {
    // After its first step, a loop finds its weights in L2.
    if (loop_of(chain, megakernel.schedule) == nullptr) plan_chain(chain, megakernel.schedule, footprints, how);
  }
}

}  // namespace warpsmith::megakernel
