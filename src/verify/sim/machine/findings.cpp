#include "verify/sim/machine/findings.h"

#include <algorithm>

#include "verify/sim/machine/grid.h"

namespace warpsmith::sim {
namespace {

constexpr size_t kMaxFindings = 100;

std::string file_name(const Program& program, int file) {
  auto found = program.module->files.find(file);
  return found == program.module->files.end() ? "" : found->second;
}

/// The last name in a mangled variable such as `_ZZ7reverseE4tile`.
std::string readable_name(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  for (size_t at = name.size() - 1; at > 2; --at) {
    std::string length = std::to_string(name.size() - at);
    if (at > length.size() && name.compare(at - length.size() - 1, length.size() + 1, "E" + length) == 0) {
      return name.substr(at);
    }
  }
  return name;
}

std::string waiting_text(const Warp& warp, const Op& op) {
  const Block& block = *warp.block;
  for (size_t id = 0; id < block.barriers.size(); ++id) {
    const NamedBarrier& barrier = block.barriers[id];
    if (!(barrier.waiting & lane_bit(warp.index))) continue;
    return fmt::format("waits at barrier {}, which {} of {} threads have reached", id,
                       kLanes * std::popcount(barrier.arrived), barrier.threads);
  }
  if (warp.blocked_at) return "waits for other warps";
  if (&op != warp.polling_at) return "waits for other lanes of its warp";
  auto found = block.mbarriers.find(warp.polled_address);
  if (!warp.cluster->program.info_of(op).family.starts_with("mbarrier") || found == block.mbarriers.end()) {
    return "waits for a change that never comes";
  }
  const Mbarrier& barrier = found->second;
  std::string text = fmt::format("waits for phase {} of an mbarrier that has {} of {} arrivals", barrier.phase,
                                 barrier.expected - barrier.pending, barrier.expected);
  if (barrier.bytes_pending > 0) text += fmt::format(" and expects {} more bytes", barrier.bytes_pending);
  if (barrier.bytes_pending < 0) text += fmt::format(" and got {} bytes more than expected", -barrier.bytes_pending);
  return text;
}

}  // namespace

Findings::Key Findings::key_of(Finding::Kind kind, const Op* earlier, const Op& later) const {
  auto place = [&](const Op* op) -> Place {
    if (!op) return {};
    const ptx::Instruction& instruction = *program_.info_of(*op).instruction;
    if (instruction.source.line > 0) return {instruction.source.file, instruction.source.line};
    return {-1, instruction.position.line};
  };
  return {kind, std::min(place(earlier), place(&later)), std::max(place(earlier), place(&later))};
}

bool Findings::repeats(Finding::Kind kind, const Op* earlier, const Op& later) {
  std::lock_guard lock(mutex_);
  auto found = index_.find(key_of(kind, earlier, later));
  if (found == index_.end()) return findings_.size() >= kMaxFindings;
  ++findings_[found->second].count;
  return true;
}

void Findings::add(const Op* earlier, const Op& later, Finding finding) {
  std::lock_guard lock(mutex_);
  auto [entry, is_new] = index_.try_emplace(key_of(finding.kind, earlier, later), findings_.size());
  if (is_new) {
    findings_.push_back(std::move(finding));
  } else {
    ++findings_[entry->second].count;
  }
}

std::vector<Finding> Findings::take() {
  // A read that wins a race finds its memory unwritten. The race is the cause.
  std::vector<bool> explained(findings_.size());
  for (const auto& [key, index] : index_) {
    if (std::get<0>(key) != Finding::Kind::Uninitialised) continue;
    Place read = std::get<2>(key);
    explained[index] = std::any_of(index_.begin(), index_.end(), [&](const auto& other) {
      auto [kind, first, second] = other.first;
      return (kind == Finding::Kind::Race || kind == Finding::Kind::AsyncHazard) && (first == read || second == read);
    });
  }
  std::vector<Finding> kept;
  for (size_t i = 0; i < findings_.size(); ++i) {
    if (!explained[i]) kept.push_back(std::move(findings_[i]));
  }
  return kept;
}

Site site_of(const Program& program, const Op& op) {
  const ptx::Instruction& instruction = *program.info_of(op).instruction;
  auto [file, line] = instruction.source;
  Site site{instruction.opcode, instruction.position.line, file_name(program, file), line};
  if (instruction.innermost.line > 0 && (instruction.innermost.file != file || instruction.innermost.line != line)) {
    site.inlined_from =
        fmt::format("{}:{}", file_name(program, instruction.innermost.file), instruction.innermost.line);
  }
  return site;
}

Access access_of(const Grid& grid, uint32_t cluster, int warp, int lane, const Op& op, std::string action) {
  return {site_of(grid.program, op), grid.block_index(cluster, warp / grid.warps_per_block),
          unflatten(warp % grid.warps_per_block * kLanes + lane, grid.launch.block), std::move(action)};
}

Access access_of(const Warp& warp, int lane, const Op& op, std::string action) {
  return access_of(warp.cluster->grid, warp.cluster->number, warp.id, lane, op, std::move(action));
}

std::string address_text(const Region& region, const std::byte* host) {
  auto offset = static_cast<int64_t>(reinterpret_cast<uint64_t>(host) - reinterpret_cast<uint64_t>(region.data));
  return fmt::format("{}{}{:+}", region.space == Space::Shared ? "shared " : "", readable_name(region.name), offset);
}

void flag(const Warp& warp, const Op& op, int lane, Finding finding) {
  finding.accesses.push_back(access_of(warp, lane, op, "is here"));
  warp.cluster->grid.findings.add(nullptr, op, std::move(finding));
}

void fault(const Warp& warp, const Op& op, int lane, Finding finding) {
  flag(warp, op, lane, std::move(finding));
  throw Stop{};
}

void deadlock(Cluster& cluster, std::string advice) {
  Finding finding{.kind = Finding::Kind::Deadlock, .message = "no thread can go on", .advice = std::move(advice)};
  std::vector<const Op*> listed;
  for (const Warp& warp : cluster.warps) {
    for (const Path& path : warp.paths) {
      bool spins = path.state != Path::State::Joining && warp.polling_at;
      const Op* op = warp.blocked_at ? warp.blocked_at : spins ? warp.polling_at : &cluster.program.ops[path.pc];
      if (std::find(listed.begin(), listed.end(), op) != listed.end()) continue;
      listed.push_back(op);
      if (path.state == Path::State::Joining && !warp.polling_at) {
        finding.kind = Finding::Kind::BarrierMisuse;
        finding.message = "a warp has diverged at an instruction that its lanes must reach together";
      }
      int lane = op == warp.polling_at ? warp.polling_lane : first_lane(path.lanes);
      finding.accesses.push_back(access_of(warp, lane, *op, waiting_text(warp, *op)));
    }
  }
  ensure(!listed.empty(), "a deadlock has no waiting thread");
  if (finding.advice.empty()) finding.advice = "every wait needs its full count of arrivals and bytes, on every path";
  cluster.grid.findings.add(nullptr, *listed.front(), std::move(finding));
  throw Stop{};
}

}  // namespace warpsmith::sim
