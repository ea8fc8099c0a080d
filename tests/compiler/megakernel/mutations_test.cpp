#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <random>

#include "compiler/megakernel/exhaustive.h"
#include "warpsmith/error.h"

namespace warpsmith::megakernel {
namespace {

constexpr int kSchedules = 100;
constexpr int kMutantsOfEach = 50;

/// Room for `queues` queues of one warp, and no more.
Target target_for(int queues) { return {.multiprocessors = queues, .threads_per_multiprocessor = 32}; }

void mutate(Megakernel& megakernel, std::mt19937_64& random) {
  Chain& chain = megakernel.chains[0];
  const auto below = [&](size_t count) { return static_cast<int>(random() % count); };
  const int step = below(2) == 0 ? 1 : -1;
  Queue& queue = chain.queues[below(chain.queues.size())];
  Queue& other = chain.queues[below(chain.queues.size())];
  if (queue.empty()) return;
  const auto place = queue.begin() + below(queue.size());
  const Task copy = *place;
  const int counter = below(std::max(chain.counters, 1));
  int signals = 0;
  for (const Queue& each : chain.queues) signals += std::ranges::count(each, counter, &Task::signals);
  Wait unused;
  Wait& wait = place->waits.empty() ? unused : place->waits[below(place->waits.size())];
  // clang-format off
  switch (below(15)) {
    case 0: std::erase_if(place->waits, [dropped = wait](const Wait& each) { return each.counter == dropped.counter; }); break;
    case 1: place->waits.clear(); break;
    case 2: wait.count += step; break;
    case 3: wait = {counter, signals}; break;
    case 4: place->waits.push_back({counter, signals}); break;
    case 5: place->signals = below(chain.counters + 2) - 1; break;
    case 6: std::swap(*place, queue[below(queue.size())]); break;
    case 7: if (!other.empty()) std::swap(*place, other[below(other.size())]); break;
    case 8: queue.erase(place); other.insert(other.begin() + below(other.size() + 1), copy); break;
    case 9: if (!other.empty()) std::swap(place->signals, other[below(other.size())].signals); break;
    case 10: if (step > 0) other.push_back(copy); else queue.erase(place); break;
    case 11: (below(2) == 0 ? place->first : place->blocks) += step; break;
    case 12: place->launch += step; break;
    case 13: queue.erase(place); chain.queues.push_back({copy}); break;
    default:  // two tasks of a launch trade their blocks, and keep their waits
      for (Task& task : other) {
        if (task.launch != place->launch) continue;
        std::swap(task.first, place->first);
        std::swap(task.blocks, place->blocks);
      }
  }
  // clang-format on
}

/// A launch now reads or writes another scratch buffer, as a careless reuse of memory would have it.
void reuse_a_buffer(Megakernel& megakernel, std::mt19937_64& random) {
  schedule::Names& arguments = megakernel.schedule.launches[random() % megakernel.schedule.launches.size()].arguments;
  const std::string name(1, "pqr"[random() % 3]);
  if (std::ranges::count(arguments, name) == 0) arguments[random() % arguments.size()] = name;
}

bool is_accepted(const Megakernel& megakernel, const Target& target) {
  try {
    validate(megakernel, target);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

TEST(Mutations, NoneThatIsUnsafeIsAccepted) {
  std::map<std::string, int> outcomes;
  for (int seed = 0; seed < kSchedules; ++seed) {
    const int queues = 2 + seed % 3;
    const Target target = target_for(queues);
    const Megakernel valid = lower(random_schedule(seed), target);
    const Exhaustive exhaustive(valid.schedule);
    ASSERT_NO_THROW(validate(valid, target)) << to_text(valid);
    ASSERT_EQ(exhaustive.fault(valid, queues), "") << to_text(valid);

    std::mt19937_64 random(seed);
    std::set<std::string> made = {to_text(valid)};
    while (std::ssize(made) <= kMutantsOfEach) {
      Megakernel mutant = valid;
      const bool reuses = random() % 10 == 0;
      for (uint64_t count = 1 + random() % 4 / 3; count > 0; --count)
        (reuses ? reuse_a_buffer : mutate)(mutant, random);
      if (!made.insert(to_text(mutant)).second) continue;
      const std::string fault =
          reuses ? Exhaustive(mutant.schedule).fault(mutant, queues) : exhaustive.fault(mutant, queues);
      const bool accepted = is_accepted(mutant, target);
      ASSERT_FALSE(accepted && !fault.empty()) << fault << " in\n" << to_text(mutant);
      ++outcomes[!fault.empty() ? fault : accepted ? "safe and accepted" : "safe but refused"];
    }
  }
  for (const auto& [outcome, count] : outcomes) std::cout << outcome << ": " << count << "\n";
  // Else the mutants would test little, or a validator that refuses everything would pass.
  for (const char* outcome : {"race", "deadlock", "wrong blocks", "safe and accepted"})
    EXPECT_GT(outcomes[outcome], kSchedules) << outcome;
}

}  // namespace
}  // namespace warpsmith::megakernel
