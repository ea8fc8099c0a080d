// Plays the first block's acquires, loads, consumes, releases and named barriers, with nothing else, to see that they
// can all end.
#include <algorithm>
#include <set>

#include "compiler/schedule/scope.h"
#include "compiler/schedule/text.h"

namespace warpsmith::schedule {
namespace {

constexpr int64_t kMostSteps = 200000;  // longer kernels are left to the simulator

struct Event {
  const Statement* statement;
  int64_t number;
};

/// Warps that take the same steps.
struct Actor {
  std::vector<Event> events;
  int warps = 1;
  size_t next = 0;
  int64_t awaited_round = -1;  // of the named barrier at which it has arrived
};

const Slot* slot_of(const Action& action) {
  return std::visit(
      [](const auto& x) -> const Slot* {
        if constexpr (requires { x.slot; }) return &x.slot;
        return nullptr;
      },
      action);
}

const Block* body_of(const Action& action) {
  return std::visit(
      [](const auto& x) -> const Block* {
        if constexpr (requires { x.body; }) return &x.body;
        return nullptr;
      },
      action);
}

/// The count of a loop, the condition of a branch, or the number of a slot or a named barrier.
const Index* deciding_index(const Action& action) {
  if (const Slot* slot = slot_of(action)) return &slot->number;
  if (const auto* x = std::get_if<NamedBarrier>(&action)) return &x->number;
  if (const auto* x = std::get_if<For>(&action)) return &x->count;
  if (const auto* x = std::get_if<If>(&action)) return &x->condition;
  if (const auto* x = std::get_if<Role>(&action)) return &x->condition;
  return nullptr;
}

class WaitChecker {
 public:
  WaitChecker(const Kernel& kernel, const Facts& facts, const std::string& origin, bool least)
      : kernel_(kernel), facts_(facts), origin_(origin) {
    for (const auto& [name, size] : facts.sizes) values_[name] = least ? size.range().low : usual(size);
  }

  void run() {
    if (!find_waits(kernel_.body) || counts_in_state(kernel_.body)) return;
    std::map<std::vector<int64_t>, Actor> actors;
    for (int64_t thread = 0; thread < volume(kernel_.threads); thread += facts_.subgroup) {
      std::vector<int64_t> key;
      for (const Axis& axis : kernel_.threads) {
        values_[axis.name] = thread / thread_stride(kernel_, axis.name) % axis.extent;
        if (std::ranges::any_of(deciding_, [&](const auto& entry) { return entry.second.uses(axis.name); }))
          key.push_back(values_[axis.name]);
      }
      const auto [entry, is_new] = actors.try_emplace(key);
      is_new ? trace(kernel_.body, entry->second) : void(++entry->second.warps);
    }
    if (steps_ > kMostSteps) return;
    // One step at a time, with the producers last, so that a consumer that runs too far ahead is seen to.
    for (bool moved = true; moved;) {
      moved = false;
      for (auto& [key, actor] : actors) {
        while (actor.next < actor.events.size() && step(actor, !moved)) moved = true, ++actor.next;
      }
    }
    for (const auto& [key, actor] : actors) {
      if (actor.next < actor.events.size()) stuck(actor.events[actor.next]);
    }
  }

 private:
  struct Use {
    int64_t bytes = -1;
    int64_t loaded = 0;
    int releases = 0;
    int copiers = 0;
    bool full(const Pipeline& pipeline) const { return loaded == bytes && copiers == pipeline.copiers; }
  };

  bool find_waits(const Block& block) {
    bool any = false;
    for (const Statement& statement : block) {
      const Index* index = deciding_index(statement.action);
      const Block* body = body_of(statement.action);
      if (index == nullptr || (body != nullptr && !find_waits(*body))) continue;
      deciding_[&statement] = facts_.expanded(*index);
      any = true;
    }
    return any;
  }

  /// Whether slots are numbered by a running total. States are not played, so those are left to the simulator.
  bool counts_in_state(const Block& block) {
    for (const Statement& statement : block) {
      if (const auto* field = std::get_if<Field>(&statement.action)) totals_.insert(field->name);
      const auto* lookup = std::get_if<Lookup>(&statement.action);
      if (lookup != nullptr && totals_.contains(lookup->value)) totals_.insert(lookup->name);
      const auto numbers_it = [&](const std::string& name) { return deciding_.at(&statement).uses(name); };
      if (slot_of(statement.action) != nullptr && std::ranges::any_of(totals_, numbers_it)) return true;
      const Block* body = body_of(statement.action);
      if (body != nullptr && counts_in_state(*body)) return true;
    }
    return false;
  }

  void trace(const Block& block, Actor& actor) {
    for (const Statement& statement : block) {
      const auto index = deciding_.find(&statement);
      if (index == deciding_.end()) continue;
      const int64_t value = index->second.evaluate([&](const std::string& name) { return values_[name]; });
      const Block* body = body_of(statement.action);
      if (body == nullptr) actor.events.push_back({&statement, value});
      const auto* loop = std::get_if<For>(&statement.action);
      for (int64_t n = 0; body != nullptr && n < value && ++steps_ <= kMostSteps; ++n) {
        if (loop != nullptr) values_[loop->name] = n;
        trace(*body, actor);
      }
    }
  }

  [[noreturn]] void refuse(const Event& event, const std::string& message) const {
    throw InputError(fmt::format("{}at '{}' with the number {}: {}", place_text(origin_, event.statement->position),
                                 to_text(event.statement->action), event.number, message));
  }

  bool arrive(Actor& actor, const Event& event, const NamedBarrier& barrier) {
    auto& [round, arrived] = barriers_[event.number];
    if (actor.awaited_round < 0) {
      actor.awaited_round = round;
      arrived += actor.warps * facts_.subgroup;
      if (arrived > barrier.threads)
        refuse(event, fmt::format("{} threads arrive at a turn for {}", arrived, barrier.threads));
      if (arrived == barrier.threads) ++round, arrived = 0;
    }
    if (barrier.waits && round == actor.awaited_round) return false;
    actor.awaited_round = -1;
    return true;
  }

  bool step(Actor& actor, bool others_are_waiting) {
    const Event& event = actor.events[actor.next];
    const Action& action = event.statement->action;
    if (const auto* barrier = std::get_if<NamedBarrier>(&action)) return arrive(actor, event, *barrier);
    const Pipeline& pipeline = *kernel_.pipeline(slot_of(action)->pipeline);
    std::map<int64_t, Use>& uses = uses_[pipeline.name];
    Use& use = uses[event.number];
    const Use before = event.number < pipeline.stages ? Use{0, 0, pipeline.consumers, pipeline.copiers}
                                                      : uses[event.number - pipeline.stages];
    if (const auto* acquire = std::get_if<Acquire>(&action)) {
      if (use.bytes >= 0 || event.number < 0) refuse(event, "each slot is acquired once, from 0 up");
      if (before.releases < pipeline.consumers || !others_are_waiting) return false;
      use.bytes = acquire->bytes;
    } else if (const auto* load = std::get_if<TmaLoad>(&action)) {
      if (use.bytes < 0) refuse(event, "the slot has not been acquired");
      use.loaded += product(kernel_.map(load->from.map)->box) * size_of(kernel_.array(load->to.buffer)->dtype) *
                    (load->multicast ? kernel_.cluster : 1);
      if (use.loaded > use.bytes)
        refuse(event, fmt::format("this makes {} bytes, but the acquire expects {}", use.loaded, use.bytes));
    } else if (std::holds_alternative<AwaitFree>(action)) {
      return before.releases == pipeline.consumers;
    } else if (std::holds_alternative<CopiesFill>(action)) {
      if (before.releases < pipeline.consumers || (use.copiers += actor.warps) > pipeline.copiers)
        refuse(event, fmt::format("copies fill a slot once it is free, from {} warps in all", pipeline.copiers));
    } else if (std::holds_alternative<Consume>(action)) {
      if (!before.full(pipeline))
        refuse(event,
               "the stage's last use may not be full yet, and would be taken for this one; wait for a turn first");
      return use.full(pipeline);
    } else if (!use.full(pipeline) || (use.releases += actor.warps) > pipeline.consumers) {
      refuse(event, fmt::format("a slot is released once it is full, by {} warps in all, as its pipeline says",
                                pipeline.consumers));
    }
    return true;
  }

  [[noreturn]] void stuck(const Event& event) {
    const Slot* slot = slot_of(event.statement->action);
    if (slot == nullptr)
      refuse(event, fmt::format("this waits for ever, as only {} threads arrive", barriers_[event.number].second));
    const Pipeline& pipeline = *kernel_.pipeline(slot->pipeline);
    const Use& use = uses_[pipeline.name][event.number];
    if (use.loaded == use.bytes && use.copiers < pipeline.copiers)
      refuse(event, fmt::format("this waits for ever: {} of {} copiers fill the slot", use.copiers, pipeline.copiers));
    if (use.bytes >= 0)
      refuse(event,
             fmt::format("this waits for ever: {} bytes are expected, and {} are loaded", use.bytes, use.loaded));
    const int releases = uses_[pipeline.name][event.number - pipeline.stages].releases;
    if (event.number < pipeline.stages || releases == pipeline.consumers)
      refuse(event, "this waits for ever, as the slot is never acquired");
    refuse(event, fmt::format("this waits for ever: slot {} has the stage, and {} of its {} consumers release it "
                              "before this; release it sooner, or add stages",
                              event.number - pipeline.stages, releases, pipeline.consumers));
  }

  const Kernel& kernel_;
  const Facts& facts_;
  const std::string& origin_;
  std::map<const Statement*, Index> deciding_;
  std::set<std::string> totals_;  // fields of states, and the indices made of them
  std::unordered_map<std::string, int64_t> values_;
  int64_t steps_ = 0;
  std::map<std::string, std::map<int64_t, Use>> uses_;
  std::map<int64_t, std::pair<int64_t, int>> barriers_;  // the round, and the threads that have arrived
};

}  // namespace

void check_waits(const Kernel& kernel, const Facts& facts, const std::string& origin) {
  WaitChecker(kernel, facts, origin, false).run();
  if (!facts.sizes.empty()) WaitChecker(kernel, facts, origin, true).run();
}

}  // namespace warpsmith::schedule
