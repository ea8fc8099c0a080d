#include "tune/records.h"

#include "compiler/megakernel/megakernel.h"
#include "ir/support/json.h"
#include "runtime/device/cache.h"
#include "warpsmith/embedded.h"

namespace warpsmith {

WARPSMITH_JSON_FIELDS(Winner, name, entrants, microseconds, rival_microseconds)
WARPSMITH_JSON_FIELDS(TunedRegion, summary, plan, plans_tried, estimate, microseconds)
WARPSMITH_JSON_FIELDS(ChainReport, megakernel, graph_microseconds, megakernel_microseconds, refusal)

namespace {

constexpr int kEntryVersion = 4;

/// A verdict holds for the code that was judged, which a later generator may not make of the same schedule.
std::string code_digest(const Executable& executable) {
  std::string code;
  for (const Executable::Source& source : executable.sources) code += digest(source.text);
  return digest(code);
}

std::string key_on(const Target& target, const std::string& subject) {
  return fmt::format("{} {} {}\n{}", kEntryVersion, target.name,
                     target.toolchain.empty() ? compiler_version() : target.toolchain, subject);
}

std::string program_key(const Device& device, const TuneOptions& options, const std::string& problem) {
  std::string freeing = options.expiring.empty() ? "" : fmt::format(" legs {} ", options.least_leg_saving);
  for (const bool expires : options.expiring) freeing += expires ? '1' : '0';
  return key_on(device.target(),
                fmt::format("{} {} level {} {} {} {} {} {} {}{}\n{}", embedded::judge_version(), device.simulated(),
                            static_cast<int>(options.level), static_cast<bool>(options.reference), options.will_run,
                            options.plans_per_region, options.budget_seconds, options.deterministic,
                            options.launching ? static_cast<int>(*options.launching) : -1, freeing, problem));
}

/// An entry that does not read back is a miss.
template <class Read>
auto recalled(std::string_view kind, const std::string& key, Read read) -> decltype(read(Json())) {
  const std::optional<std::string> text = Cache().get(kind, key);
  if (!text) return std::nullopt;
  try {
    return reading_json("a cache entry", [&] { return read(parse_json(*text)); });
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Winner> recall_winner(const Target& target, const std::string& contest) {
  return recalled("winners", key_on(target, contest),
                  [](const Json& entry) { return std::optional(entry.get<Winner>()); });
}

void keep_winner(const Target& target, const std::string& contest, const Winner& winner) {
  Cache().put("winners", key_on(target, contest), one_line(Json(winner)));
}

std::optional<Tuned> recall_program(Device& device, const TuneOptions& options, const std::string& problem) {
  return recalled("programs", program_key(device, options, problem), [&](const Json& entry) -> std::optional<Tuned> {
    Tuned tuned{.schedule = entry.at("schedule"),
                .verdict = parse_verdict(entry.at("verdict").get<std::string>()),
                .regions = entry.at("regions"),
                .from_cache = true,
                .chains = entry.at("chains")};
    Executable executable = generate(megakernel::parse(tuned.schedule), device.target());
    if (code_digest(executable) != entry.at("code")) return std::nullopt;
    tuned.verdict.problem = options.problem;
    tuned.program = device.load(compile(std::move(executable), device.compile_options()));
    return tuned;
  });
}

void keep_program(Device& device, const TuneOptions& options, const std::string& problem, const Tuned& tuned) {
  const Json entry = {{"schedule", tuned.schedule},
                      {"code", code_digest(tuned.program->executable())},
                      {"verdict", to_json_text(tuned.verdict)},
                      {"regions", tuned.regions},
                      {"chains", tuned.chains}};
  Cache().put("programs", program_key(device, options, problem), one_line(entry));
}

Store::Candidate as_candidate(const std::string& name, const Tuned& tuned) {
  return {.name = name,
          .form = "schedule",
          .text = tuned.schedule,
          .outcome = std::string(name_of(tuned.verdict.outcome())),
          .verdict = to_json_text(tuned.verdict)};
}

void record_run(const Store::Run& run, const std::vector<Store::Candidate>& candidates, const TuneOptions& options) {
  try {
    Store(store_path(cache_directory())).add(run, candidates);
  } catch (const Undecided& error) {
    options.report(fmt::format("this run is not recorded: {}", error.what()));
  }
}

}  // namespace warpsmith
