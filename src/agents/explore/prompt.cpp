#include "agents/explore/prompt.h"

#include <algorithm>

#include "agents/explore/policy.h"
#include "ir/support/error.h"
#include "ir/support/text.h"
#include "verify/profile/profile.h"
#include "warpsmith/embedded.h"

namespace warpsmith::explore {
namespace {

using PromptValues = std::map<std::string, std::string>;

/// The most of each part, by brevity.
struct Room {
  size_t source_bytes;
  size_t code_bytes;
  size_t attempts;
  size_t plans;
};

constexpr std::array<Room, kBriefest + 1> kRooms = {
    {{40000, 200000, 12, 16}, {8000, 24000, 6, 6}, {3000, 6000, 0, 0}, {1200, 1200, 0, 0}}};

std::string cut_to(std::string text, size_t most) {
  if (text.size() > most)
    text = text.substr(0, std::min(text.rfind('\n', most), most)) + "\n... (the rest is left out)";
  return text.erase(text.find_last_not_of('\n') + 1);
}

/// With a fence that nothing in `code` can close.
std::string fenced(const std::string& code, std::string_view form) {
  std::string fence = "```";
  while (contains(code, fence)) fence += '`';
  return code.empty() ? "" : fmt::format("{0}{1}\n{2}\n{0}", fence, form, code);
}

std::string card_text(const Target& target) {
  if (const auto traits = target.vulkan_traits()) {
    return fmt::format("{}, with subgroups of {}, up to {} threads and {} bytes of shared memory for a block, and {}",
                       target.name, traits->subgroup, traits->block, traits->shared_bytes,
                       traits->mma ? "cooperative matrices of float16" : "no cooperative matrices");
  }
  return fmt::format(
      "{} ({}), with {} multiprocessors, {} KiB of shared memory for a block, {} MiB of L2 and {:.2f} TB/s",
      target.name, target.architecture(), target.multiprocessors, target.shared_bytes_per_block >> 10,
      target.l2_bytes >> 20, 1e-12 * target.bytes_per_second);
}

std::string attempts_text(const Tree& tree, int node, size_t most) {
  std::vector<std::string> lines;
  for (int n = node - 1; n >= std::max(tree.nodes[node].ask.since, 1) && lines.size() < most; --n) {
    const Node& earlier = tree.nodes[n];
    if (earlier.is_probe() || !earlier.proposal) continue;
    const std::string& note = earlier.proposal->note;
    lines.insert(lines.begin(), fmt::format("- node {}, from node {}{}: {}", n, earlier.ask.parent,
                                            note.empty() ? "" : fmt::format(" ({})", note), standing_text(tree, n)));
  }
  return join(lines, "\n");
}

void add_feedback(const Tree& tree, int node, const skills::Library& library, int brevity, PromptValues& values) {
  const Ask& ask = tree.nodes[node].ask;
  const Node& parent = tree.nodes[ask.parent];
  if ((ask.feedback & kVerdict) != 0 && !parent.works() && parent.result) {
    values["failure"] = fenced(cut_to(parent.result->reason, kRooms[brevity].source_bytes), "");
    values["causes"] = join(known_causes(*parent.result), "\n", [](const std::string& cause) { return "- " + cause; });
  } else if ((ask.feedback & kVerdict) != 0) {
    values["standing"] = standing_text(tree, ask.parent);
  }
  // History is feedback too, and would leak what a probe is denied.
  if (ask.action != "probe" && ask.action != "repair")
    values["attempts"] = attempts_text(tree, node, kRooms[brevity].attempts);
  if ((ask.feedback & kProfile) != 0 && parent.result && !parent.result->profile.empty() && brevity < kBriefest)
    values["profile"] =
        fenced(cut_to(to_text(parse_profile(parent.result->profile)), kRooms[brevity].source_bytes), "");
  for (const std::string& name : ask.skills) {
    const auto skill = std::ranges::find(library.skills(), name, &skills::Skill::name);
    if (skill != library.skills().end() && brevity < 2) values["skills"] += fmt::format("- {}\n", to_text(*skill));
  }
}

}  // namespace

std::string filled(std::string_view form, const std::map<std::string, std::string>& values) {
  std::string text;
  for (size_t open = 0; (open = form.find("{{")) != std::string_view::npos;) {
    const size_t close = form.find("}}", open);
    ensure(close != std::string_view::npos, "a prompt's name is not closed");
    const std::string_view tag = form.substr(open + 2, close - open - 2);
    const bool is_section = tag.starts_with('#') || tag.starts_with('/');
    const auto value = values.find(std::string(tag.substr(is_section ? 1 : 0)));
    const bool given = value != values.end() && !value->second.empty();
    text += form.substr(0, open);
    form.remove_prefix(close + 2);
    if (!is_section && given) text += value->second;
    if (tag.starts_with('#') && !given) form.remove_prefix(form.find(fmt::format("{{{{/{}}}}}", tag.substr(1))));
    if (is_section && form.starts_with('\n')) form.remove_prefix(1);
  }
  return text.append(form);
}

Prompt prompt_for(const Tree& tree, int node, const PlanSpace* plans, const skills::Library& library, int brevity) {
  const Ask& ask = tree.at(node).ask;
  if (node == 0) fail("node 0 is the root, for which nothing was asked");
  const Node& parent = tree.nodes[ask.parent];
  const Room& room = kRooms[brevity];
  const bool is_python = contains(tree.brief.source, "def get_inputs");
  const std::string& source = tree.brief.source.empty() ? tree.brief.graph : tree.brief.source;
  const bool repairs = parent.rejected();
  PromptValues values = {
      {"objective", tree.settings.objective},
      {"compiled", tree.brief.graph.empty() ? "" : "yes"},
      {"triton", tree.brief.graph.empty() ? "yes" : ""},
      {"problem", fenced(cut_to(source, room.source_bytes), is_python ? "python" : "")},
      {"tensors", cut_to(tree.brief.tensors, room.source_bytes)},
      {"card", card_text(tree.target)},
      {"roofline", tree.target.knows_rates() ? fmt::format("{:.4g}", tree.roofline_microseconds) : ""},
      {tree.target.features().glsl ? "vulkan" : "nvidia", "yes"},
      {"ported", fenced(cut_to(tree.brief.ported, room.code_bytes), "")},
      {"parent", std::to_string(ask.parent)},
      {"code", fenced(cut_to(parent.proposal->text, room.code_bytes), parent.proposal->form)},
      {repairs ? "repair" : "improve", "yes"},
      {repairs ? "" : ask.stage, "yes"},
      {"restart", ask.action == "restart" ? "yes" : ""},
  };
  if (brevity == 0) {
    values["launch_lines_manual"] = embedded::launch_lines_manual();
    if (plans != nullptr) values["schedules_manual"] = embedded::schedules_manual();
  }
  if (plans != nullptr && !repairs && room.plans > 0)
    values["plans"] = plans->menu(plans_at(tree, ask.parent), room.plans);
  add_feedback(tree, node, library, brevity, values);
  return {filled(embedded::system_prompt(), values), filled(embedded::task_prompt(), values)};
}

}  // namespace warpsmith::explore
