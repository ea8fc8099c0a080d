#pragma once

#include <future>
#include <stop_token>

#include "runtime/device/compile.h"

namespace warpsmith {

/// Many executables on their way through the compiler, each of which can be taken as soon as its own sources are done.
/// Equal sources are compiled once.
class Compilation {
 public:
  Compilation(std::vector<Executable> executables, CompileOptions options);

  /// Compiles the sources in their order, on so many threads. After a stop, it starts no more of them.
  void run(size_t threads, const std::stop_token& stop = {});
  /// Waits for `run`, which may be in another thread. It throws what compiling threw. Once for each executable.
  Compiled take(size_t executable);
  /// The same, but an InputError goes to the result's `error`.
  Compiled take_with_error(size_t executable);

 private:
  struct Unit {
    Executable::Source source;
    std::vector<std::string> kernels;
    std::promise<std::shared_ptr<const Binary>> promise;
    std::shared_future<std::shared_ptr<const Binary>> binary = promise.get_future();
  };

  void finish(size_t executable, Compiled& result);

  std::vector<Executable> executables_;
  CompileOptions options_;
  std::vector<Unit> units_;
  std::vector<std::vector<size_t>> units_of_;
};

}  // namespace warpsmith
