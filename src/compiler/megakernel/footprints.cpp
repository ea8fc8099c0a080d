#include "compiler/megakernel/footprints.h"

#include <algorithm>
#include <map>

#include "compiler/schedule/scope.h"
#include "ir/support/ranges.h"

namespace warpsmith::megakernel {
namespace {

using namespace schedule;

constexpr int64_t kMostBlocks = 1 << 22;
constexpr int kMostMeetingBlocks = 8;  // each has a named barrier

struct Reach {
  Element place;
  Index guard;
  bool writes;
};

/// A kernel's statements that touch memory or make its threads meet.
struct Survey {
  std::vector<Reach> accesses;
  bool has_barrier = false;
  bool has_roles = false;
  bool has_copies = false;

  void visit(const Block& block) {
    for (const Statement& statement : block) {
      const Action& action = statement.action;
      if (const auto* x = std::get_if<Load>(&action)) accesses.push_back({x->from, x->guard, false});
      if (const auto* x = std::get_if<Copy>(&action)) accesses.push_back({x->from, x->guard, false});
      if (const auto* x = std::get_if<Store>(&action)) accesses.push_back({x->to, x->guard, true});
      if (const auto* x = std::get_if<Barrier>(&action)) has_barrier = has_barrier || !x->warp;
      if (const auto* x = std::get_if<For>(&action)) visit(x->body);
      if (const auto* x = std::get_if<If>(&action)) visit(x->body);
      has_copies = has_copies || std::holds_alternative<Copy>(action);
      has_roles = has_roles || std::holds_alternative<Role>(action) || std::holds_alternative<NamedBarrier>(action);
    }
  }
};

std::vector<std::vector<Touch>> touches_by_block(const Kernel& kernel, const Facts& facts, const Survey& survey) {
  const std::vector<Array> parameters = kernel.parameters();
  std::vector<std::vector<Touch>> touches(volume(kernel.grid));
  for (const Reach& access : survey.accesses) {
    const auto array = std::ranges::find(parameters, access.place.buffer, &Array::name);
    if (array == parameters.end()) continue;
    const Index offset = facts.expanded(access.place.offset);
    const Index guard = facts.expanded(access.guard);
    for (int64_t block = 0; block < std::ssize(touches); ++block) {
      const Bindings point = point_at(kernel.grid, block);
      const Range range = guard.substitute(point).is(0) ? Range{0, -1} : offset.substitute(point).range();
      touches[block].push_back({static_cast<int>(array - parameters.begin()),
                                {std::max<int64_t>(range.low, 0), std::min(range.high, array->elements - 1)},
                                access.writes});
    }
  }
  return touches;
}

std::vector<bool> chained_launches(const Megakernel& megakernel) {
  std::vector<bool> chained(megakernel.schedule.launches.size());
  int end = 0;
  for (const Chain& chain : megakernel.chains) {
    if (chain.first < end || chain.end < chain.first || chain.end > std::ssize(chained)) {
      fail("{}: a megakernel has launches[{}: {}], and those that are left for it are [{}: {}]",
           megakernel.schedule.origin, chain.first, chain.end, end, chained.size());
    }
    for (const schedule::Loop& loop : megakernel.schedule.loops) {
      const bool is_whole = loop.first == chain.first && loop.end == chain.end;
      if (loop.first < chain.end && chain.first < loop.end &&
          !(is_whole && can_be_chained(loop, megakernel.schedule))) {
        fail(
            "{}: a megakernel has all the launches of a loop and no others, or none; and only of a counted loop that "
            "is neither in another nor around one",
            megakernel.schedule.origin);
      }
    }
    end = chain.end;
    std::fill(chained.begin() + chain.first, chained.begin() + end, true);
  }
  return chained;
}

}  // namespace

std::string_view task_obstacle(const Kernel& kernel) {
  Survey survey;
  survey.visit(kernel.body);
  if (kernel.cluster > 1) return "its blocks form clusters";
  if (!kernel.maps.empty() || !kernel.pipelines.empty()) return "it has tensor maps or pipelines";
  if (survey.has_roles) return "its warps have roles or ping-pong";
  return volume(kernel.grid) > kMostBlocks ? "it has too many blocks" : "";
}

Footprints::Footprints(const Megakernel& megakernel, const Target& target)
    : Footprints(megakernel.schedule, target, chained_launches(megakernel)) {}

Footprints::Footprints(const Schedule& schedule, const Target& target, const std::vector<bool>& as_task)
    : facts_(warpsmith::validate(schedule, target)),
      traits_(schedule.kernels.size()),
      most_shared_bytes_(target.shared_bytes_per_block * 3 / 4),
      by_block_(schedule.kernels.size()) {
  std::map<std::string, int> buffers;
  for (const Buffer& buffer : schedule.buffers) buffers.emplace(buffer.name, buffers.size());
  for (const Buffer& buffer : schedule.buffers) wholes_.push_back(buffers.at(buffer.memory()));
  std::set<int> tasks;
  for (const Launch& launch : schedule.launches) {
    const auto kernel = std::ranges::find(schedule.kernels, launch.kernel, &Kernel::name);
    kernels_.push_back(static_cast<int>(kernel - schedule.kernels.begin()));
    if (as_task[kernels_.size() - 1]) tasks.insert(kernels_.back());
    std::vector<int>& arguments = arguments_.emplace_back();
    std::vector<int>& written = written_.emplace_back();
    for (const Array& parameter : kernel->parameters()) {
      arguments.push_back(buffers.at(launch.arguments[arguments.size()]));
      if (parameter.space == Array::Space::Written) written.push_back(arguments.back());
    }
  }
  place_arguments(schedule);
  for (const int n : tasks) {
    const Kernel& kernel = schedule.kernels[n];
    Survey survey;
    survey.visit(kernel.body);
    const std::string_view obstacle =
        facts_[n].sizes.empty() ? task_obstacle(kernel) : "it has sizes that are known only at the launch";
    if (!obstacle.empty())
      fail("{}{} can't be a task: {}", place_text(schedule.origin, kernel.position), kernel.name, obstacle);
    traits_[n] = {static_cast<int>(volume(kernel.threads)), survey.has_barrier || facts_[n].shared_bytes > 0,
                  survey.has_copies};
    by_block_[n] = touches_by_block(kernel, facts_[n], survey);
  }
}

void Footprints::place_arguments(const Schedule& schedule) {
  for (const std::vector<int>& arguments : arguments_) {
    places_.push_back(transformed(arguments, [&](int n) { return Place{wholes_[n], schedule.buffers[n].offset}; }));
  }
  for (const schedule::Loop& loop : schedule.loops) {
    std::map<int, std::set<Extents>> steps;
    for (int launch = loop.first; launch < loop.end; ++launch) {
      for (const int n : arguments_[launch]) steps[wholes_[n]].insert(schedule.buffers[n].steps);
    }
    for (int launch = loop.first; launch < loop.end; ++launch) {
      for (Place& place : places_[launch]) {
        if (steps[place.whole].size() > 1) place.anywhere = {0, schedule.buffers[place.whole].spec.span() - 1};
      }
    }
  }
}

std::vector<bool> Footprints::written_by(const Chain& chain) const {
  std::vector<bool> written(wholes_.size());
  for (int launch = chain.first; launch < chain.end; ++launch) {
    for (const int buffer : written_[launch]) written[wholes_[buffer]] = true;
  }
  for (size_t n = 0; n < written.size(); ++n) written[n] = written[wholes_[n]];
  return written;
}

std::set<int> Footprints::kernels_of(const Chain& chain) const {
  return {kernels_.begin() + chain.first, kernels_.begin() + chain.end};
}

int Footprints::side_by_side(int kernel, const Chain& chain) const {
  const Traits& own = traits_[kernel];
  if (own.threads % 32 != 0) return 1;
  if (!own.meets) return chain.threads / own.threads;
  const int64_t room = most_shared_bytes_ / std::max<int64_t>(block_shared_bytes(kernel), 1);
  return std::min(chain.threads / own.threads, static_cast<int>(std::clamp<int64_t>(room, 1, kMostMeetingBlocks)));
}

int64_t Footprints::shared_bytes(const Chain& chain) const {
  int64_t most = 0;
  for (const int kernel : kernels_of(chain))
    most = std::max(most, side_by_side(kernel, chain) * block_shared_bytes(kernel));
  return most;
}

std::vector<Touch> Footprints::of(int launch, int first, int blocks) const {
  const auto& by_block = by_block_[kernels_[launch]];
  const auto is_empty = [](const Touch& touch) { return touch.elements.low > touch.elements.high; };
  std::vector<Touch> hulls = by_block[first];
  for (int block = first + 1; block < first + blocks; ++block) {
    for (size_t n = 0; n < hulls.size(); ++n) {
      const Touch& touch = by_block[block][n];
      Range& hull = hulls[n].elements;
      if (is_empty(touch)) continue;
      hull = is_empty(hulls[n])
                 ? touch.elements
                 : Range{std::min(hull.low, touch.elements.low), std::max(hull.high, touch.elements.high)};
    }
  }
  std::erase_if(hulls, is_empty);
  for (Touch& touch : hulls) {
    const auto& [whole, offset, anywhere] = places_[launch][touch.buffer];
    touch = {whole, anywhere.value_or(Range{touch.elements.low + offset, touch.elements.high + offset}), touch.writes};
  }
  return hulls;
}

std::vector<Numbered> numbered_tasks(const Chain& chain) {
  std::vector<Numbered> tasks;
  for (int queue = 0; queue < std::ssize(chain.queues); ++queue) {
    for (int place = 0; place < std::ssize(chain.queues[queue]); ++place)
      tasks.push_back({&chain.queues[queue][place], queue, place});
  }
  return tasks;
}

void advance(Clock& clock, const Clock& other) {
  for (size_t queue = 0; queue < clock.size(); ++queue) clock[queue] = std::max(clock[queue], other[queue]);
}

}  // namespace warpsmith::megakernel
