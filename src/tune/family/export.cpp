#include <fmt/core.h>

#include "compiler/codegen/generate.h"
#include "compiler/schedule/text.h"
#include "tune/family/family.h"

namespace warpsmith {

Export export_of(const Tuned& tuned, const Family& family, const Target& target, const ModelNames& names) {
  Export exported = export_of(tuned, target, names);
  Schedule all;
  for (const family::Member& member : family.members()) {
    Schedule schedule = parse_schedule(member.tuned.schedule);
    const std::string suffix =
        member.tuned.schedule == tuned.schedule ? "" : fmt::format("_member{}", exported.members.size());
    for (schedule::Kernel& kernel : schedule.kernels) kernel.name += suffix;
    for (schedule::Launch& launch : schedule.launches) launch.kernel += suffix;
    all.kernels.insert(all.kernels.end(), schedule.kernels.begin(), schedule.kernels.end());

    Export::Member& own = exported.members.emplace_back();
    Executable executable = generate(schedule, target, Sources::OneForEachKernel, &own.sizing);
    for (const family::Condition& condition : member.conditions) own.condition = both(own.condition, condition.holds);
    for (const Sizing::Place& place : family.places()) {
      const size_t n = own.rules.size();
      const auto length = [&](int64_t size) { return place.unit * size + place.residue; };
      own.rules.push_back(
          {family::size_name(n),
           {place.input, place.axis, place.unit * member.built[n].unit, length(member.built[n].offset())},
           {length(member.served[n].low), length(member.served[n].high)}});
    }
    own.sizing.reserve(executable);
    own.compiled = compile(std::move(executable), {target, false});
  }
  exported.executable.sources = generate(all, target, Sources::Single, nullptr, names).sources;
  return exported;
}

}  // namespace warpsmith
