#include "compiler/megakernel/exhaustive.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "compiler/schedule/text.h"

namespace warpsmith::megakernel {

Exhaustive::Exhaustive(const Schedule& schedule) {
  for (const schedule::Launch& launch : schedule.launches) {
    const auto& kernel = *std::ranges::find(schedule.kernels, launch.kernel, &schedule::Kernel::name);
    firsts_.push_back(static_cast<int>(blocks_.size()));
    for (int64_t number = 0; number < volume(kernel.grid); ++number) {
      Block& block = blocks_.emplace_back(Block{static_cast<int>(firsts_.size()) - 1});
      const auto note = [&](std::set<Place>& places, const schedule::Element& element, const Index& guard) {
        const std::string& buffer = launch.arguments[kernel.array(element.buffer) - kernel.arrays.data()];
        for (int64_t thread = 0; thread < volume(kernel.threads); ++thread) {
          const auto value_of = [&](const std::string& name) { return name == "b" ? number : thread; };
          if (guard.evaluate(value_of) != 0) places.emplace(buffer, element.offset.evaluate(value_of));
        }
      };
      for (const schedule::Statement& statement : kernel.body) {
        if (const auto* x = std::get_if<schedule::Load>(&statement.action)) note(block.reads, x->from, x->guard);
        if (const auto* x = std::get_if<schedule::Store>(&statement.action)) note(block.writes, x->to, x->guard);
      }
    }
  }
  firsts_.push_back(static_cast<int>(blocks_.size()));
  const auto meet = [](const std::set<Place>& a, const std::set<Place>& b) {
    return std::ranges::any_of(a, [&](const Place& place) { return b.contains(place); });
  };
  for (const Block& block : blocks_) {
    std::vector<int>& needs = needs_.emplace_back();
    for (int n = 0; n < firsts_[block.launch]; ++n) {
      const Block& other = blocks_[n];
      if (meet(other.writes, block.reads) || meet(other.writes, block.writes) || meet(other.reads, block.writes))
        needs.push_back(n);
    }
  }
}

std::vector<int> Exhaustive::blocks_of(const Task& task) const {
  std::vector<int> numbers(task.blocks);
  std::iota(numbers.begin(), numbers.end(), firsts_[task.launch] + task.first);
  return numbers;
}

std::string Exhaustive::fault(const Megakernel& megakernel, size_t resident_queues) const {
  const Chain& chain = megakernel.chains[0];
  const std::vector<Queue>& queues = chain.queues;
  std::vector<int> runs(blocks_.size());
  std::vector<std::pair<size_t, size_t>> homes(blocks_.size());
  for (size_t queue = 0; queue < queues.size(); ++queue) {
    for (size_t place = 0; place < queues[queue].size(); ++place) {
      const Task& task = queues[queue][place];
      const auto is_stray = [&](const Wait& wait) { return wait.counter < 0 || wait.counter >= chain.counters; };
      if (task.launch < 0 || task.launch + 1 >= std::ssize(firsts_) || task.first < 0 || task.blocks < 0 ||
          firsts_[task.launch] + task.first + task.blocks > firsts_[task.launch + 1] ||
          task.signals >= chain.counters || std::ranges::any_of(task.waits, is_stray))
        return "bad number";
      for (const int block : blocks_of(task)) {
        ++runs[block];
        homes[block] = {queue, place};
      }
    }
  }
  if (std::ranges::count(runs, 1) != std::ssize(runs)) return "wrong blocks";

  // A state is how many tasks each queue has ended. A task may start in any state in which its waits are met, and a
  // queue once there is room for it.
  using State = std::vector<size_t>;
  std::set<State> seen = {State(queues.size())};
  for (std::vector<State> pending(seen.begin(), seen.end()); !pending.empty();) {
    const State state = pending.back();
    pending.pop_back();
    std::vector<int> counters(chain.counters);
    std::vector<size_t> unfinished;
    for (size_t queue = 0; queue < queues.size(); ++queue) {
      for (size_t place = 0; place < state[queue]; ++place) {
        if (queues[queue][place].signals >= 0) ++counters[queues[queue][place].signals];
      }
      if (state[queue] < queues[queue].size() && unfinished.size() < resident_queues) unfinished.push_back(queue);
    }
    bool moves = unfinished.empty();
    for (const size_t queue : unfinished) {
      const Task& task = queues[queue][state[queue]];
      if (std::ranges::any_of(task.waits, [&](const Wait& wait) { return counters[wait.counter] < wait.count; }))
        continue;
      moves = true;
      for (const int block : blocks_of(task)) {
        for (const int needed : needs_[block]) {
          if (state[homes[needed].first] <= homes[needed].second) return "race";
        }
      }
      State next = state;
      ++next[queue];
      if (seen.insert(next).second) pending.push_back(next);
    }
    if (!moves) return "deadlock";
  }
  return "";
}

Schedule random_schedule(uint64_t seed) {
  constexpr const char* kReads[] = {
      "b * 32 + t", "127 - b * 32 - t",        "t * 4 + b", "(b * 32 + t + 16) % 128", "b / 2 * 64 + t * 2",
      "t",          "min(b * 32 + t + 1, 127)"};
  constexpr const char* kWrites[] = {"b * 32 + t", "127 - b * 32 - t", "t * 4 + b"};
  std::mt19937_64 random(seed);
  std::string text = "warpsmith schedule 1\ninput x f32[128]\noutput y f32[128]\n";
  for (const char* name : {"p", "q", "r"}) text += fmt::format("scratch {} f32[128]\n", name);
  std::string launches;
  std::vector<std::string> written = {"x"};
  const uint64_t count = 3 + random() % 4;
  for (uint64_t n = 0; n < count; ++n) {
    const std::string to = n + 1 == count ? "y" : std::string(1, "pqr"[random() % 3]);
    const bool partial = std::erase(written, to) > 0 && random() % 2 == 0;
    const std::string first = written.back();
    const std::string second = written[random() % written.size()];
    const char* first_read = kReads[random() % std::size(kReads)];
    const char* second_read = kReads[random() % std::size(kReads)];
    text += fmt::format(R"(kernel k{} {{
  reads u f32[128]
  reads v f32[128]
  writes w f32[128]
  grid(b: {})
  threads(t: 32)
  run {{
    first = load u[{}]
    second = load v[{}] if b < {}
    total = add(first, second)
    store w[{}] = total
  }}
}}
)",
                        n, partial ? 2 : 4, first_read, second_read, 1 + n % 4, kWrites[random() % std::size(kWrites)]);
    launches += fmt::format("launch k{}({}, {}, {})\n", n, first, second, to);
    written.push_back(to);
  }
  return parse_schedule(text + launches);
}

}  // namespace warpsmith::megakernel
