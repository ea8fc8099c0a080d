#include "agents/explore/run.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "ir/support/text.h"
#include "runtime/device/random_fill.h"
#include "verify/judge/diagnosis_json.h"
#include "verify/judge/migration.h"

namespace warpsmith {

WARPSMITH_JSON_FIELDS(VulkanTraits, subgroup, block, shared_bytes, keeps_subnormals, ieee, mma)
WARPSMITH_JSON_FIELDS(Target, name, capability, multiprocessors, threads_per_multiprocessor, shared_bytes_per_block,
                      l2_bytes, bytes_per_second, cycles_per_second)

namespace explore {

WARPSMITH_JSON_FIELDS(Settings, policy, objective, skills, seed)
WARPSMITH_JSON_FIELDS(Brief, name, key, source, tensors, graph, facts, ported)
WARPSMITH_JSON_FIELDS(Ask, parent, action, stage, since, feedback, skills)
WARPSMITH_JSON_FIELDS(Proposal, proposer, form, text, plans, note, skill, facts, failure, reply, tokens, seconds)
WARPSMITH_JSON_FIELDS(Result, card, outcome, gate, reason, diagnosis, verdict, profile, microseconds, joules, estimate,
                      speedup, faster, seconds)
WARPSMITH_JSON_FIELDS(Spent, seconds, evaluations, tokens)

namespace {

/// Bytes of the file that stand for its two locks.
constexpr off_t kWritingLock = 0;
constexpr off_t kDrivingLock = 1;
constexpr int64_t kLargestRun = int64_t{2} << 30;

bool set_lock(int file, off_t byte, short type, bool wait) {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  int status = 0;
  while ((status = fcntl(file, wait ? F_OFD_SETLKW : F_OFD_SETLK, &range)) != 0 && errno == EINTR) {
  }
  // Some file systems have no locks.
  return status == 0 || (errno != EAGAIN && errno != EACCES);
}

std::string event_line(const char* kind, Json fields, std::optional<int> node = std::nullopt) {
  fields["event"] = kind;
  if (node) fields["node"] = *node;
  return one_line(fields);
}

void require_choice(std::string_view what, const std::string& value, const std::vector<std::string>& choices) {
  if (std::ranges::count(choices, value) == 0) fail("the {} is {}, not '{}'", what, join(choices, " or "), value);
}

void apply_to_node(const std::string& kind, const Json& event, Tree& tree) {
  const int number = event.at("node");
  if (kind == "ask") {
    const Ask ask = event;
    if (number != tree.size() || ask.since < 0 || ask.since > number) fail("ask {} is out of its order", number);
    if (!tree.at(ask.parent).has_code()) fail("node {} has no code to go on from", ask.parent);
    tree.nodes.push_back({ask});
  } else if (kind == "proposal") {
    if (tree.at(number).proposal) fail("ask {} has been answered already", number);
    tree.nodes[number].proposal = event.get<Proposal>();
  } else if (kind == "result") {
    Result result = event;
    if (!event.contains("diagnosis") && !result.reason.empty()) {
      const auto status = result.outcome == "rejected" ? GateResult::Status::Failed : GateResult::Status::Undecided;
      result.diagnosis = migration::diagnosis_in({result.gate, status, result.reason});
    }
    if (!tree.at(number).has_code()) fail("node {} has a result and no code", number);
    if (result.speedup.value_or(1) <= 0 || result.estimate.value_or(1) <= 0) fail("a time must be above zero");
    // The time of judging it before, on another device, was spent too.
    if (const std::optional<Result>& earlier = tree.nodes[number].result) result.seconds += earlier->seconds;
    tree.nodes[number].result = std::move(result);
  } else {
    fail("there is no event '{}'", kind);
  }
}

void apply_event(const Json& event, Tree& tree) {
  const std::string kind = event.at("event");
  if (tree.key.empty() != (kind == "run")) fail("a run starts with one event 'run'");
  if (kind == "run") {
    if (event.at("version") > Run::kVersion) fail("it is from a later version of warpsmith");
    tree = {event.at("key"), event.at("settings"), event.at("problem")};
    validate(tree.settings);
  } else if (kind == "root") {
    const Target target = event.at("target");
    if (target.multiprocessors < 1 || target.threads_per_multiprocessor < 1024) fail("the root's GPU is impossible");
    tree.target = target;
    if (event.contains("vulkan")) {
      const VulkanTraits traits = event.at("vulkan");
      if (traits.subgroup < 1 || traits.block < traits.subgroup) fail("the root's GPU is impossible");
      tree.target.described = Target::vulkan(traits).described;
    }
    tree.roofline_microseconds = event.at("roofline_microseconds");
    tree.nodes.resize(std::max(tree.size(), 1));
    tree.nodes[0] = {{}, event.get<Proposal>()};
  } else if (kind == "waste") {
    tree.wasted.seconds += event.get<Spent>().seconds;
    tree.wasted.tokens += event.get<Spent>().tokens;
  } else {
    apply_to_node(kind, event, tree);
  }
}

Json node_json(const Tree& tree, int number, bool whole) {
  const Node& node = tree.at(number);
  Json json = node.result.value_or(Result{});
  json.update(node.proposal.value_or(Proposal{}));
  json.update(node.ask);
  json["node"] = number;
  json["standing"] = standing_text(tree, number);
  if (number == 0) json["parent"] = nullptr;
  for (const char* nested : {"verdict", "profile"}) {
    const std::string text = json[nested];
    json[nested] =
        text.empty() || !whole ? Json() : reading_json("the run is damaged", [&] { return parse_json(text); });
  }
  for (const char* inner : {"facts", "since", "seconds", "feedback"}) json.erase(inner);
  for (const char* bulky : {"text", "plans", "reply", "verdict", "profile", "skills"}) {
    if (!whole) json.erase(bulky);
  }
  return json;
}

}  // namespace

void validate(const Settings& settings) {
  require_choice("policy", settings.policy, {"tree", "greedy", "random"});
  require_choice("objective", settings.objective, {"time", "energy"});
}

Run::Run(std::string path) : path_(std::move(path)) {
  open(0);
  exclusively([] {});
  if (tree_.nodes.empty())
    fail("{} holds no run that has begun; `warpsmith optimize PROBLEM --run FILE` begins one", path_);
}

Run::Run(std::string path, const Brief& brief, const Settings& settings) : path_(std::move(path)) {
  validate(settings);
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), ignored);
  if (!path_.empty()) open(O_CREAT);
  exclusively([&] {
    if (!tree_.key.empty()) return;
    const std::string key = fmt::format("{:016x}", fresh_seed());
    append(event_line("run", {{"version", kVersion}, {"key", key}, {"settings", settings}, {"problem", brief}}));
  });
  if (tree_.brief.key != brief.key)
    fail("{} is a run for {}, and the problem is another or has changed", path_, tree_.brief.name);
}

void Run::open(int flags) {
  int file = ::open(path_.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | flags, 0666);
  const int cause = errno;
  if (file < 0 && flags == 0) file = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("can't open the run {}: {}", path_, std::strerror(cause));
  file_ = Descriptor(file);
}

void Run::claim() {
  if (file_ >= 0 && !set_lock(file_, kDrivingLock, F_WRLCK, false))
    fail<Undecided>("another process is working on the run {}", path_);
}

void Run::release() {
  if (file_ >= 0) set_lock(file_, kDrivingLock, F_UNLCK, false);
}

void Run::exclusively(const std::function<void()>& work) {
  if (file_ < 0 || locked_) return work();
  set_lock(file_, kWritingLock, F_WRLCK, true);
  locked_ = true;
  const std::shared_ptr<void> unlock(nullptr, [&](void* /*nothing*/) {
    locked_ = false;
    set_lock(file_, kWritingLock, F_UNLCK, false);
  });
  catch_up();
  work();
}

void Run::catch_up() {
  struct stat status = {};
  if (fstat(file_, &status) != 0 || !S_ISREG(status.st_mode)) fail("the run {} is not a file", path_);
  if (status.st_size < read_bytes_) fail<Undecided>("the run {} was cut short while it was in use", path_);
  if (status.st_size > kLargestRun) fail("{} is too large to be a run", path_);
  std::string bytes(status.st_size - read_bytes_, '\0');
  if (pread(file_, bytes.data(), bytes.size(), read_bytes_) != std::ssize(bytes))
    fail<Undecided>("can't read the run {}: {}", path_, std::strerror(errno));
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    const bool ended = line.size() < rest.size();
    // What a killed process left half written never happened. The next event takes its place.
    const bool is_ours = !tree_.key.empty() || line.starts_with(R"({"event":"run")");
    if (!ended && is_ours && line.find('\r') == std::string_view::npos && !Json::accept(line)) return;
    try {
      if (line.find_first_not_of(" \t\r") != std::string_view::npos) apply(line);
    } catch (const InputError& error) {
      fail("{}:{}: this is no run, or a damaged one: {}", path_, read_lines_ + 1, error.what());
    }
    rest.remove_prefix(line.size() + (ended ? 1 : 0));
    read_bytes_ += std::ssize(line) + (ended ? 1 : 0);
    read_lines_ += ended ? 1 : 0;
    ends_line_ = ended;
  }
}

void Run::apply(std::string_view line) {
  reading_json("bad JSON", [&] { apply_event(parse_json(line), tree_); });
}

void Run::append(const std::string& line) {
  exclusively([&] {
    apply(line);
    if (file_ < 0) return;
    const std::string bytes = (ends_line_ ? "" : "\n") + line + "\n";
    errno = ENOSPC;  // what a short write means
    if (ftruncate(file_, read_bytes_) != 0 ||
        pwrite(file_, bytes.data(), bytes.size(), read_bytes_) != std::ssize(bytes) || fdatasync(file_) != 0) {
      fail<Undecided>("can't write the run {}: {}", path_, errno == EINVAL ? "it is read-only" : std::strerror(errno));
    }
    read_bytes_ += std::ssize(bytes);
    ++read_lines_;
    ends_line_ = true;
  });
}

void Run::set_root(const Target& target, double roofline_microseconds, const Proposal& root) {
  Json fields = root;
  fields.update({{"target", target}, {"roofline_microseconds", roofline_microseconds}});
  if (const auto traits = target.vulkan_traits()) fields["vulkan"] = *traits;
  append(event_line("root", fields));
}

int Run::add_ask(const Ask& ask) {
  exclusively([&] { append(event_line("ask", ask, tree_.size())); });
  return tree_.size() - 1;
}

void Run::add_proposal(int node, const Proposal& proposal) { append(event_line("proposal", proposal, node)); }
void Run::add_result(int node, const Result& result) { append(event_line("result", result, node)); }
void Run::add_waste(const Spent& waste) { append(event_line("waste", waste)); }

std::string to_json_text(const Tree& tree, std::optional<int> node) {
  if (node) return one_line(node_json(tree, *node, true));
  Json nodes = Json::array();
  for (int n = 0; n < tree.size(); ++n) nodes.push_back(node_json(tree, n, false));
  return one_line({{"problem", tree.brief.name},
                   {"settings", tree.settings},
                   {"best", tree.best()},
                   {"spent", tree.spent()},
                   {"nodes", nodes}});
}

void read_timing(std::string_view timing, Result& result) {
  const Json json = Json::parse(timing);
  result.microseconds = json.at("microseconds").at("median");
  result.joules = json.at("joules").get<std::optional<double>>();
  if (json.at("baselines").empty()) return;
  result.speedup = json.at("baselines")[0].at("speedup").at("median");
  result.faster = json.at("baselines")[0].at("result") == "faster";
}

}  // namespace explore
}  // namespace warpsmith
