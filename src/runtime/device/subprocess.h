#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/support/system.h"
#include "warpsmith/error.h"

namespace warpsmith {

/// A child ended or broke a limit. The message completes the sentence "The process ...".
class ProcessFailure : public Error {
 public:
  using Error::Error;
};

class ProcessTimeout : public ProcessFailure {
 public:
  using ProcessFailure::ProcessFailure;
};

/// A child in a process group of its own, which trades messages with this process and is killed with this object.
class Subprocess {
 public:
  /// The child's descriptors.
  static constexpr int kChannel = 3;
  static constexpr int kSharedFile = 4;

  struct Options {
    std::vector<std::string> arguments;                   // the first is the program's path
    std::optional<std::vector<std::string>> environment;  // NAME=value; this process's by default
    int shared_file = -1;
    int64_t max_output_bytes = int64_t{16} << 20;  // on standard output and error together
    int64_t max_resident_bytes = 0;                // with its descendants'; 0 for no limit
    int max_processes = 0;                         // among its descendants, if their memory has a limit
    bool supervises = false;                       // on SIGTERM it kills its descendants, waits for them, and ends
  };

  /// Undecided if it can't start.
  explicit Subprocess(Options options);
  ~Subprocess() { stop(); }

  /// Each throws a ProcessFailure, after which the child is gone.
  void send(std::string_view message, double seconds);
  std::string receive(double seconds);

  /// False after a failure, if the child has ended, and in a forked copy of the process that started it.
  bool alive();
  pid_t id() const { return id_; }

 private:
  struct Deadline;
  void wait_until_ready(short event, const Deadline& deadline);
  void read_exactly(char* to, size_t count, const Deadline& deadline);
  void read_output();
  void check_descendants();
  void await_end(double seconds);
  /// Kills the group, and gives the child's wait status.
  int stop() noexcept;
  [[noreturn]] void give_up(const std::string& cause);
  [[noreturn]] void report_end();

  Options options_;
  pid_t parent_;
  pid_t id_ = -1;
  Descriptor channel_;
  Descriptor output_;
  int64_t output_bytes_ = 0;
  std::string output_tail_;
  std::chrono::steady_clock::time_point next_check_ = std::chrono::steady_clock::now();
};

/// Starts a child in its own process group, with each pair's first descriptor as its second. Undecided if it can't.
pid_t spawn(Subprocess::Options options, const std::vector<std::pair<int, int>>& descriptors);

/// The child's end of the channel.
namespace parent {

/// Ends this process when the parent closes the channel or dies, whatever it is doing then.
void follow();
void send(std::string_view message);
/// Nothing once the parent has gone.
std::optional<std::string> receive();

}  // namespace parent

/// The children of `ancestor`, their children, and so on.
std::vector<pid_t> descendants_of(pid_t ancestor);

/// The memory that a process has in use, without the files that it maps. Of its shared memory, `lent_bytes` are free.
int64_t resident_bytes(pid_t process, int64_t lent_bytes);

}  // namespace warpsmith
