#include <algorithm>
#include <cmath>
#include <set>

#include "apps/sparse/prior.h"

namespace warpsmith::sparse {
namespace {

constexpr double kL1Bytes = 160e3;
constexpr double kL2BytesOfCycle = 26;  // for each multiprocessor
constexpr double kNearWaitMicroseconds = 0.25;
constexpr double kFarWaitMicroseconds = 0.6;
constexpr double kBlockStartMicroseconds = 0.0012;
/// Data that every multiprocessor reads is held in both halves of L2.
constexpr double kUsableL2 = 0.45;

double real(int64_t value) { return static_cast<double>(value); }
double rounded_up(double value, double unit) { return std::ceil(value / unit) * unit; }

}  // namespace

/// Slots hold blocks where there are any.
struct DemandCounter::Slots {
  double lines = 0;
  double used = 0;
  double stored = 0;  // with the padding that is fetched
  double walked = 0;  // with the lanes that idle
  double rounds = 0;  // of all lines
  double heavy = 0;
  double longest_rounds = 0;
  bool cuts = false;
};

DemandCounter::DemandCounter(const Job& job, const Target& target)
    : job_(job), target_(target), profile_(job.structure.profile()) {
  const Form& form = job.form;
  const Terms& terms = form.region.terms;
  const std::vector<bool> per_entry = terms.varying({form.entry}, {form.entry});
  const std::vector<bool> per_channel = terms.varying(form.channels, {form.entry});
  std::set<int> others;
  for (const Region::Store& store : form.region.stores) others.insert(store.tensor);
  for (const TermId id : form.live()) {
    const Term& term = terms[id];
    if (per_entry[id] && term.kind == Term::Kind::Apply && !converts(term.op))
      (per_channel[id] ? channel_work_ : entry_work_) += info(term.op).cost;
    inner_reductions_ += term.own.empty() ? 0 : 1;
    if (term.kind != Term::Kind::Load) continue;
    const std::vector<TermId> lookups = lookups_in(term.index);
    const auto index =
        std::ranges::find(job.indices, lookups.empty() ? -2 : terms[terms[lookups[0]].operands[0]].tensor);
    if (index != job.indices.end()) {
      const auto place = static_cast<size_t>(index - job.indices.begin());
      const double row_bytes =
          real(form.region.tensors[term.tensor].bytes()) / real(job.structure.indices()[place].bound);
      gathers_.push_back({place, real(size_of(term.dtype)), per_channel[id], row_bytes});
    }
    row_operands_ += !per_entry[id] && per_channel[id] ? 1 : 0;
    if (term.tensor == job.values) value_bytes_ = size_of(term.dtype);
    if (term.tensor != job.values && std::ranges::count(job.indices, term.tensor) == 0) others.insert(term.tensor);
  }
  for (const int tensor : others) once_bytes_ += real(form.region.tensors[tensor].bytes());
}

DemandCounter::Slots DemandCounter::count_slots(const Choice& choice) const {
  const auto& [format, mapping] = choice;
  const auto is_own = [&](const Profile::Blocking& each) {
    return each.rows == choice.format.block_rows && each.columns == choice.format.block_columns;
  };
  const Profile::Blocking& blocking = *std::ranges::find_if(profile_.blockings, is_own);
  Slots slots{real(ceil_div(job_.structure.rows(), blocking.rows)),
              real(job_.structure.entries()) / (real(blocking.rows * blocking.columns) * blocking.fill)};
  const double step = real(mapping.lanes * format.run);
  const double round = step * real(mapping.unroll);
  if (format.kind == Format::Kind::MergePath || format.kind == Format::Kind::TensorBlocks) {
    const bool merges = format.kind == Format::Kind::MergePath;
    slots.stored = slots.used;
    slots.walked = merges ? 1.1 * (slots.used + slots.lines) : slots.used * real(mapping.positions());
    slots.cuts = merges && profile_.longest > target_.subgroup_size() * mapping.warps * mapping.unroll;
    slots.rounds = slots.walked / round;
    slots.longest_rounds = merges ? 2 : real(ceil_div(profile_.longest, format.block_columns * mapping.unroll));
    return slots;
  }
  if (format.kind == Format::Kind::Diagonals) {
    slots.stored = slots.walked = slots.lines * rounded_up(real(std::ssize(profile_.diagonals)), step);
    slots.longest_rounds = std::ceil(real(std::ssize(profile_.diagonals)) / round);
    slots.rounds = slots.lines * slots.longest_rounds;
    return slots;
  }

  const double slots_per_entry = slots.used / slots.lines / profile_.mean;
  const double longest = real(profile_.longest) * slots_per_entry;
  const double limit = format.kind == Format::Kind::Slices ? real(format.patience * mapping.lanes) : longest;
  slots.heavy = real(profile_.entries_beyond(std::llround(limit / slots_per_entry))) / real(job_.structure.entries()) *
                slots.used;
  slots.longest_rounds = std::ceil(std::min(limit, longest) / round);
  if (longest > limit) {
    const double piece = real(format.piece(mapping));
    slots.cuts = longest >= 2 * piece && job_.form.can_cut() && blocking.rows == 1;
    const double in_block =
        (slots.cuts ? 2 * piece : longest) / real(mapping.positions() * mapping.warps * format.run * mapping.unroll);
    slots.longest_rounds = std::max(slots.longest_rounds, std::ceil(in_block));
  }

  const size_t together = format.window > 0 || format.clustered ? 1 : mapping.positions() / mapping.lanes;
  double sampled = 1e-9;
  for (size_t first = 0; first < blocking.lengths.size(); first += together) {
    double most = 0;
    const size_t end = std::min(blocking.lengths.size(), first + together);
    for (size_t n = first; n < end; ++n) {
      if (blocking.lengths[n] > limit) continue;
      most = std::max<double>(most, blocking.lengths[n]);
      sampled += blocking.lengths[n];
    }
    if (format.uniform) most = longest;
    slots.stored += real(static_cast<int64_t>(end - first)) * rounded_up(most, step);
    slots.walked +=
        real(static_cast<int64_t>(end - first)) * rounded_up(most, format.kind == Format::Kind::Slices ? step : round);
    slots.rounds += real(static_cast<int64_t>(end - first)) * std::ceil(most / round);
  }
  const double light = slots.used - slots.heavy;
  const double scale = sampled < 1 ? 0 : light / sampled;
  slots.stored = std::max(light, slots.stored * scale) + 1.2 * slots.heavy;
  slots.rounds = slots.rounds * scale + 1.5 * slots.heavy / round;
  slots.walked = std::max(light, slots.walked * scale) + 1.5 * slots.heavy;
  return slots;
}

double DemandCounter::table_bytes(const Choice& choice, const Slots& slots) const {
  const Format& format = choice.format;
  if (format.kind < Format::Kind::Slices)
    return slots.used * (value_bytes_ + 4 * real(std::ssize(job_.indices))) + 4 * slots.lines;
  if (format.kind == Format::Kind::Diagonals) return slots.stored * (value_bytes_ + 0.15);
  const double elements = real(format.block_rows * format.block_columns);
  double each = value_bytes_ * elements +
                (slots.used * elements > 1.001 * real(job_.structure.entries()) ? std::ceil(elements / 8) : 0);
  for (const Profile::Locality& locality : profile_.localities) {
    const int64_t spread = locality.spread + (format.window > 0 ? format.window : 0);
    each += format.narrow && spread / format.block_columns <= UINT16_MAX ? 2 : 4;
  }
  return slots.stored * each + slots.lines * (format.window > 0 || format.clustered || slots.heavy > 0 ? 5 : 1);
}

void DemandCounter::count_gathers(const Choice& choice, const Slots& slots, Demands& demands) const {
  const auto& [format, mapping] = choice;
  const double parts = real(mapping.feature_blocks(job_.form));
  const double positions = real(mapping.positions());
  const double cycles = target_.multiprocessors * target_.cycles_per_second * 1e-6;
  const double sector_bytes = target_.memories().sector_bytes;
  const double line_bytes = target_.memories().line_bytes;
  double all_bytes = 0;
  for (const Gather& gather : gathers_) all_bytes += gather.row_bytes;
  for (const Gather& gather : gathers_) {
    const Profile::Locality& locality = profile_.localities[gather.index];
    const double bytes = gather.row_bytes / parts;
    const double fetched = rounded_up(bytes, sector_bytes);
    // Without renumbering, a hot element takes up a whole line of L1, and a whole sector of L2.
    const double in_l1 =
        profile_.hot_share(kL1Bytes / (format.renumbered ? bytes : std::max(all_bytes, line_bytes)) / 2);
    const double near = bytes < sector_bytes ? locality.distinct_sectors : locality.distinct;
    const double reuse = real(job_.structure.entries()) / (slots.used * real(format.block_columns));
    // What a block's rows share is fetched once, if all that the resident blocks read at once fits in L1.
    const double rows = real(Bin().places_in_block(mapping) * format.block_rows);
    const double sampled = format.clustered ? locality.distinct_in_cluster : near;
    const double shared = std::clamp(std::pow(sampled, std::log(rows) / std::log(real(Profile::kNeighbours))),
                                     sampled / 2, 1 / reuse + sampled / 2);
    const double in_flight = rows * real(32 / mapping.warps) * profile_.mean * shared * std::max(bytes, sector_bytes);
    const double kept = std::min(1.0, kL1Bytes / in_flight) * (format.window > 0 && bytes >= sector_bytes ? 0.3 : 0.9);
    const double misses =
        real(job_.structure.entries()) * std::lerp(1 / reuse, std::min(shared, 1 / reuse), kept) * (1 - in_l1);
    const double held = kUsableL2 * real(target_.l2_bytes) / (mapping.features_slowest ? all_bytes / parts : all_bytes);
    const double spread = real(locality.usual_spread) + 1;
    const double in_l2 = std::max(std::min(1.0, held / spread), gather.index > 0 ? 0 : profile_.hot_share(held / 2));
    const double far = real(job_.structure.entries()) * near * (1 - std::max(in_l1, in_l2));
    demands.loads[1] += far * parts * std::max(fetched, 2 * sector_bytes) / target_.bytes_per_second * 1e6;
    demands.loads[2] += misses * parts * fetched / (kL2BytesOfCycle * cycles);

    const double scattered = format.kind == Format::Kind::Diagonals ? 0
                             : format.window > 0                    ? std::sqrt(locality.lines_across)
                                                 : std::lerp(locality.lines_across, locality.lines_along,
                                                             std::log2(real(mapping.lanes)) / 5);
    const double loads = real(format.block_columns * (gather.has_channels ? mapping.tiles : 1));
    const double dense = positions * bytes / real(gather.has_channels ? mapping.tiles : 1) / line_bytes;
    const double lines =
        std::max({1.0, dense, positions * std::lerp(scattered, 1.0, std::min(1.0, gather.row_bytes / line_bytes))});
    demands.loads[3] += slots.used / positions * parts * loads * lines / cycles;
  }
}

void DemandCounter::count_work(const Choice& choice, const Slots& slots, double wait, Demands& demands) const {
  const auto& [format, mapping] = choice;
  const double parts = real(mapping.feature_blocks(job_.form));
  const double positions = real(mapping.positions());
  const double cycles = target_.multiprocessors * target_.cycles_per_second * 1e-6;
  const double lanes = target_.subgroup_size();
  const double passes = job_.form.passes();
  const bool in_place = format.kind == Format::Kind::InPlace;
  const bool merges = format.kind == Format::Kind::MergePath;
  const bool banded = format.kind == Format::Kind::Diagonals;
  // An MMA's operands are spread over the warp, so a thread's share of a block is about that of one of 2 x 4.
  const bool tensor = format.kind == Format::Kind::TensorBlocks;
  const double block_rows = real(tensor ? 2 : format.block_rows);
  const double block_columns = real(tensor ? 4 : format.block_columns);
  const double elements = tensor ? 2 : block_rows * block_columns;

  const double steps = slots.walked / positions * parts * passes;
  const double channels = real(mapping.tiles * mapping.vector);
  const double table_loads =
      ((banded ? 0 : real(std::ssize(job_.indices))) + (value_bytes_ > 0 ? elements : 0)) / real(format.run);
  const double rows_apart =
      std::min(1.0, std::max(profile_.mean, real(mapping.lanes)) / lanes) * positions / real(mapping.lanes);
  demands.loads[3] +=
      steps *
      (table_loads * std::max(1.0, in_place ? rows_apart : positions * real(format.run) / lanes) + (merges ? 4 : 0)) /
      cycles;

  const double gathers = real(std::ssize(gathers_)) * block_columns;
  const double shuffles = inner_reductions_ * 2 * std::log2(real(mapping.channel_lanes));
  const double each = 2 * table_loads + (in_place || merges ? 8 : 1) + gathers * (2 + real(mapping.tiles)) +
                      elements * (channels * std::max(1.0, channel_work_) + entry_work_ + shuffles);
  const double heavy_warps = 2 * slots.heavy / positions / real(std::max<int64_t>(format.patience, 1));
  const double warps = (merges   ? steps / real(mapping.unroll)
                        : tensor ? slots.lines
                                 : slots.lines * real(mapping.lanes) / positions + heavy_warps) *
                       parts;
  const double setup = 40 + block_rows * channels * (1 + 2 * std::log2(real(mapping.lanes)));
  demands.loads[4] = (steps * each + warps * setup) / (4 * cycles);

  const double in_round = real(mapping.unroll * format.run);
  const double registers =
      24 + in_round * (gathers * channels + elements + 1) + (block_rows + row_operands_) * channels;
  const double resident = std::floor(std::clamp(2048 / registers, real(mapping.warps), 64.0) / real(mapping.warps)) *
                          real(mapping.warps * target_.multiprocessors);
  const double first_waits = format.uniform || banded ? 1 : 2;
  const double round_waits = banded ? 1 : in_place || merges ? 2 : 1.6;
  const double rounds = slots.rounds * real(mapping.lanes) / positions * parts * passes;
  demands.loads[5] = std::max((warps * first_waits + rounds * round_waits) / resident * wait,
                              warps / real(mapping.warps) * kBlockStartMicroseconds);
  demands.loads[6] = (first_waits + slots.longest_rounds * passes * round_waits) * wait +
                     slots.longest_rounds * in_round * each * 4 / target_.cycles_per_second * 1e6;
}

Demands DemandCounter::operator()(const Choice& choice) const {
  const auto& [format, mapping] = choice;
  const Slots slots = count_slots(choice);
  Demands demands{.wide = !job_.form.channels.empty()};
  const double renumbering = format.renumbered ? 16 * real(job_.structure.columns()) : 0;
  const double readings = mapping.features_slowest ? real(mapping.feature_blocks(job_.form)) : 1;
  const double bytes = table_bytes(choice, slots) * readings + once_bytes_ + renumbering;
  const bool cached = bytes < kUsableL2 * real(target_.l2_bytes);
  demands.loads[0] =
      bytes * 1e6 /
      (cached ? kL2BytesOfCycle * target_.multiprocessors * target_.cycles_per_second : target_.bytes_per_second);
  count_gathers(choice, slots, demands);
  count_work(choice, slots, cached ? kNearWaitMicroseconds : kFarWaitMicroseconds, demands);
  demands.launches = 1 + (slots.cuts ? 1 : 0) + (format.renumbered ? 1 : 0);
  const auto flag = [](bool holds) { return holds ? 1.0 : 0.0; };
  demands.traits = {flag(format.kind == Format::Kind::InPlace),
                    flag(format.kind == Format::Kind::MergePath),
                    flag(format.kind == Format::Kind::Diagonals),
                    std::log2(real(format.block_rows * format.block_columns)) / 3,
                    flag(format.window > 0),
                    flag(format.clustered),
                    flag(format.renumbered),
                    flag(mapping.streams),
                    flag(mapping.features_slowest),
                    std::log2(real(mapping.unroll * format.run)) / 3,
                    std::log2(real(format.run * format.block_columns)) / 2,
                    std::log2(real(mapping.tiles)),
                    std::log2(real(mapping.warps)) - 3,
                    std::log2(real(mapping.lanes)) / 3};
  return demands;
}

}  // namespace warpsmith::sparse
