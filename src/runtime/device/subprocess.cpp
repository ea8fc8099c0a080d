#include "runtime/device/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "ir/support/error.h"

namespace warpsmith {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kLargestReply = uint64_t{16} << 20;
constexpr size_t kOutputTailBytes = 1500;
constexpr int kPollMilliseconds = 50;
/// A GPU's context takes a while to end, and would disturb the next candidate's time.
constexpr double kSupervisorSeconds = 20;

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string framed(std::string_view message) {
  const uint64_t size = message.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size).append(message);
}

bool read_from_parent(char* to, size_t count) {
  while (count > 0) {
    const ssize_t got = read(Subprocess::kChannel, to, count);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return false;
    to += got;
    count -= got;
  }
  return true;
}

}  // namespace

pid_t spawn(Subprocess::Options options, const std::vector<std::pair<int, int>>& descriptors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  std::vector<Descriptor> copies;
  for (const auto& [from, to] : descriptors) {
    // A copy above every target, so that no step overwrites the source of a later one.
    copies.emplace_back(fcntl(from, F_DUPFD_CLOEXEC, Subprocess::kSharedFile + 1));
    posix_spawn_file_actions_adddup2(&actions, copies.back(), to);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::vector<char*> variables = options.environment ? c_strings(*options.environment) : std::vector<char*>{};
  pid_t child = -1;
  const int cause = posix_spawn(&child, options.arguments.at(0).c_str(), &actions, &attributes,
                                c_strings(options.arguments).data(), options.environment ? variables.data() : environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) fail<Undecided>("cannot start {}: {}", options.arguments[0], std::strerror(cause));
  return child;
}

struct Subprocess::Deadline {
  double seconds;
  Elapsed elapsed;

  bool passed() const { return elapsed.seconds() > seconds; }
};

Subprocess::Subprocess(Options options) : options_(std::move(options)), parent_(getpid()) {
  std::array<int, 2> channel = {-1, -1};
  std::array<int, 2> output = {-1, -1};
  const bool connected =
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel.data()) == 0 && pipe2(output.data(), O_CLOEXEC) == 0;
  channel_ = Descriptor(channel[0]);
  output_ = Descriptor(output[0]);
  const Descriptor its_channel(channel[1]);
  const Descriptor its_output(output[1]);
  if (!connected) fail<Undecided>("cannot start {}: {}", options_.arguments.at(0), std::strerror(errno));
  std::vector<std::pair<int, int>> descriptors = {
      {its_output, STDOUT_FILENO}, {its_output, STDERR_FILENO}, {its_channel, kChannel}};
  if (options_.shared_file >= 0) descriptors.emplace_back(options_.shared_file, kSharedFile);
  id_ = spawn(options_, descriptors);
  fcntl(output_, F_SETFL, O_NONBLOCK);
}

int Subprocess::stop() noexcept {
  int status = 0;
  if (id_ > 0 && getpid() == parent_) {
    if (options_.supervises && kill(id_, SIGTERM) == 0) await_end(kSupervisorSeconds);
    kill(-id_, SIGKILL);
    kill(id_, SIGKILL);  // it may have left its group
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
  }
  id_ = -1;
  return status;
}

bool Subprocess::alive() {
  siginfo_t ended = {};
  return id_ > 0 && getpid() == parent_ && waitid(P_PID, id_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         ended.si_pid == 0;
}

void Subprocess::read_output() {
  std::array<char, 1 << 16> buffer;
  const ssize_t got = output_ < 0 ? -1 : read(output_, buffer.data(), buffer.size());
  if (got == 0) output_ = Descriptor();
  if (got <= 0) return;
  output_bytes_ += got;
  output_tail_.append(buffer.data(), got);
  if (output_tail_.size() > kOutputTailBytes) output_tail_.erase(0, output_tail_.size() - kOutputTailBytes);
}

void Subprocess::await_end(double seconds) {
  for (const Deadline patience{seconds}; alive() && !patience.passed();) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Subprocess::check_descendants() {
  const Clock::time_point start = Clock::now();
  if (options_.max_resident_bytes == 0 || start < next_check_) return;
  struct stat lent = {};
  if (options_.shared_file >= 0) fstat(options_.shared_file, &lent);
  const std::vector<pid_t> descendants = descendants_of(id_);
  if (options_.max_processes > 0 && std::ssize(descendants) > options_.max_processes)
    give_up(fmt::format("started more than the limit of {} processes", options_.max_processes));
  int64_t bytes = resident_bytes(id_, lent.st_size);
  for (const pid_t process : descendants) bytes += resident_bytes(process, lent.st_size);
  if (bytes > options_.max_resident_bytes)
    give_up(fmt::format("used more than the limit of {} MiB of memory", options_.max_resident_bytes >> 20));
  // Finding them reads all of /proc, which must stay a small part of the time on a busy machine.
  next_check_ =
      start + std::max<Clock::duration>(std::chrono::milliseconds(kPollMilliseconds), 50 * (Clock::now() - start));
  next_check_ = std::min(next_check_, start + std::chrono::seconds(1));
}

void Subprocess::give_up(const std::string& cause) {
  stop();
  throw ProcessFailure(cause);
}

void Subprocess::report_end() {
  // A process closes its descriptors a moment before its status is known.
  await_end(options_.supervises ? kSupervisorSeconds / 4 : 1);
  if (alive()) give_up("closed its channel");
  const int status = stop();
  read_output();
  output_tail_.erase(output_tail_.find_last_not_of(" \n") + 1);
  const std::string cause =
      WIFSIGNALED(status) ? fmt::format("crashed with signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
                          : fmt::format("exited with status {}", WEXITSTATUS(status));
  give_up(output_tail_.empty() ? cause : fmt::format("{}; its last output was:\n{}", cause, output_tail_));
}

void Subprocess::wait_until_ready(short event, const Deadline& deadline) {
  if (id_ < 0) throw ProcessFailure("has ended");
  while (true) {
    std::array<pollfd, 2> watched = {{{channel_, event, 0}, {output_, POLLIN, 0}}};
    poll(watched.data(), watched.size(), kPollMilliseconds);
    if (watched[1].revents != 0) read_output();
    if (output_bytes_ > options_.max_output_bytes) {
      give_up(fmt::format("printed more than the limit of {} KiB", options_.max_output_bytes >> 10));
    }
    check_descendants();
    if (deadline.passed()) {
      stop();
      fail<ProcessTimeout>("did not finish within {:g} s", deadline.seconds);
    }
    if (watched[0].revents != 0) return;
    if (!alive()) report_end();
  }
}

void Subprocess::send(std::string_view message, double seconds) {
  const Deadline deadline{seconds};
  const std::string frame = framed(message);
  for (std::string_view rest = frame; !rest.empty();) {
    wait_until_ready(POLLOUT, deadline);
    const ssize_t sent = ::send(channel_, rest.data(), rest.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EINTR && errno != EAGAIN) report_end();
    if (sent > 0) rest.remove_prefix(sent);
  }
}

void Subprocess::read_exactly(char* to, size_t count, const Deadline& deadline) {
  while (count > 0) {
    wait_until_ready(POLLIN, deadline);
    const ssize_t got = recv(channel_, to, count, MSG_DONTWAIT);
    if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (got <= 0) report_end();
    to += got;
    count -= got;
  }
}

std::string Subprocess::receive(double seconds) {
  const Deadline deadline{seconds};
  uint64_t size = 0;
  read_exactly(reinterpret_cast<char*>(&size), sizeof size, deadline);
  if (size > kLargestReply) give_up("sent a malformed message");
  std::string message(size, '\0');
  read_exactly(message.data(), size, deadline);
  return message;
}

namespace parent {

void follow() {
  fcntl(Subprocess::kChannel, F_SETFD, FD_CLOEXEC);
  std::thread([] {
    pollfd channel = {Subprocess::kChannel, POLLRDHUP, 0};
    while (poll(&channel, 1, -1) <= 0) {
    }
    _exit(0);
  }).detach();
}

void send(std::string_view message) {
  const std::string frame = framed(message);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t sent = ::send(Subprocess::kChannel, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) _exit(0);
    if (sent > 0) rest.remove_prefix(sent);
  }
}

std::optional<std::string> receive() {
  uint64_t size = 0;
  if (!read_from_parent(reinterpret_cast<char*>(&size), sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  if (!read_from_parent(message.data(), size)) return std::nullopt;
  return message;
}

}  // namespace parent

}  // namespace warpsmith
