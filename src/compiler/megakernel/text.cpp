#include "compiler/schedule/text.h"

#include <algorithm>
#include <climits>

#include "compiler/megakernel/megakernel.h"
#include "ir/support/error.h"
#include "ir/support/text.h"

namespace warpsmith::megakernel {
namespace {

constexpr std::string_view kSection = "\nmegakernel threads ";

std::string task_line(const Task& task, const Schedule& schedule) {
  const auto wait_text = [](const Wait& wait) { return fmt::format("{}: {}", wait.counter, wait.count); };
  const auto prefetch_text = [&](const Prefetch& each) {
    return fmt::format("{}[{}: {}]", schedule.buffers.at(each.buffer).name, each.first, each.first + each.elements);
  };
  std::string text = fmt::format("    launch {} blocks[{}: {}]", task.launch, task.first, task.first + task.blocks);
  if (!task.prefetches.empty()) text += " prefetches(" + join(task.prefetches, ", ", prefetch_text) + ")";
  if (!task.waits.empty()) text += " waits(" + join(task.waits, ", ", wait_text) + ")";
  if (task.signals >= 0) text += fmt::format(" signals {}", task.signals);
  return text + "\n";
}

class QueueParser {
 public:
  QueueParser(Lexer& lexer, Megakernel& megakernel) : lexer_(lexer), megakernel_(megakernel) {}

  void run() {
    while (!lexer_.at_end()) megakernel_.chains.push_back(chain());
  }

 private:
  Chain chain() {
    Chain chain{.end = static_cast<int>(megakernel_.schedule.launches.size())};
    lexer_.expect("megakernel");
    lexer_.expect("threads");
    chain.threads = small();
    lexer_.expect("counters");
    chain.counters = small();
    if (lexer_.accept("launches")) {
      const auto [first, count] = range(INT_MAX);
      chain.first = static_cast<int>(first);
      chain.end = static_cast<int>(first + count);
    }
    lines([&] {
      lexer_.expect("queue");
      Queue& queue = chain.queues.emplace_back();
      lines([&] { queue.push_back(task()); });
    });
    lexer_.end_line();
    return chain;
  }

  void lines(const std::function<void()>& line) {
    lexer_.expect("{");
    for (lexer_.end_line(); !lexer_.accept("}"); lexer_.end_line()) line();
  }

  int small() { return static_cast<int>(lexer_.integer(0, INT_MAX)); }

  /// The first of a range, and its length.
  std::pair<int64_t, int64_t> range(int64_t most) {
    lexer_.expect("[");
    const int64_t first = lexer_.integer(0, most);
    lexer_.expect(":");
    const int64_t end = lexer_.integer(0, most);
    lexer_.expect("]");
    return {first, end - first};
  }

  Prefetch prefetch() {
    const Position position = lexer_.peek().position;
    const std::string name = lexer_.name("a buffer's name");
    const auto& buffers = megakernel_.schedule.buffers;
    const auto buffer = std::ranges::find(buffers, name, &schedule::Buffer::name);
    if (buffer == buffers.end()) lexer_.error_at(position, "there is no buffer " + name);
    const auto [first, elements] = range(INT64_MAX);
    return {static_cast<int>(buffer - buffers.begin()), first, elements};
  }

  Task task() {
    Task task{.position = lexer_.peek().position};
    lexer_.expect("launch");
    task.launch = small();
    lexer_.expect("blocks");
    std::tie(task.first, task.blocks) = range(INT_MAX);
    if (lexer_.accept("prefetches")) {
      lexer_.expect("(");
      lexer_.list(")", [&] { task.prefetches.push_back(prefetch()); });
    }
    if (lexer_.accept("waits")) {
      lexer_.expect("(");
      lexer_.list(")", [&] {
        const int counter = small();
        lexer_.expect(":");
        task.waits.push_back({counter, small()});
      });
    }
    if (lexer_.accept("signals")) task.signals = small();
    return task;
  }

  Lexer& lexer_;
  Megakernel& megakernel_;
};

}  // namespace

std::string to_text(const Megakernel& megakernel) {
  const Schedule& schedule = megakernel.schedule;
  std::string text = warpsmith::to_text(schedule);
  for (const Chain& chain : megakernel.chains) {
    const bool is_whole = chain.end - chain.first == std::ssize(schedule.launches);
    text += fmt::format("{}{} counters {}{} {{\n", kSection, chain.threads, chain.counters,
                        is_whole ? "" : fmt::format(" launches[{}: {}]", chain.first, chain.end));
    for (const Queue& queue : chain.queues) {
      text += "  queue {\n";
      for (const Task& task : queue) text += task_line(task, schedule);
      text += "  }\n";
    }
    text += "}\n";
  }
  return text;
}

bool has_queues(std::string_view text) { return contains(text, kSection); }

Megakernel parse(std::string_view text, const std::string& origin) {
  const size_t section = text.find(kSection);
  if (section == std::string_view::npos) return {parse_schedule(text, origin)};
  const std::string_view head = text.substr(0, section + 1);
  Megakernel megakernel{parse_schedule(head, origin)};
  Lexer lexer(text.substr(section + 1), origin, {static_cast<int>(std::ranges::count(head, '\n')) + 1, 1});
  QueueParser(lexer, megakernel).run();
  return megakernel;
}

}  // namespace warpsmith::megakernel
