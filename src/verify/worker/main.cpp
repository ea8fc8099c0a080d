// The process in which candidates run. Only warpsmith starts it: see device/worker.h and judge/isolation.h.
#include <unistd.h>

#include <cstdio>
#include <exception>
#include <string>

#include "runtime/confine/compiler.h"
#include "runtime/device/worker.h"
#include "verify/devices/open.h"
#include "verify/judge/isolation.h"
#include "verify/profile/figures.h"

namespace {

int play_role(int argc, char** argv) {
  const std::string role = argc > 2 ? argv[1] : "";
  if (role == "confine") warpsmith::supervise(argv + 2);
  if (role != "race" && role != "kernels" && role != "count" && role != "build" && role != "probe") {
    std::fputs("warpsmith-worker is started by warpsmith, and has no use alone\n", stderr);
    return 2;
  }
  const std::string device = argv[2];
  for (int i = 3; i < argc; ++i) warpsmith::add_nvidia_folder(argv[i]);
  if (role == "race") {
    warpsmith::serve_races([&] { return warpsmith::open_device(device); });
  } else if (role == "probe") {
    warpsmith::parent::send("");
  } else if (role == "build") {
    warpsmith::serve_build();
  } else if (role == "count") {
    warpsmith::profiling::run_for_counters(device, argv[argc - 1]);
  } else {
    warpsmith::serve_candidate(device,
                               [&](const warpsmith::CandidateFile& file) { return load_kernels(device, file); });
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    _exit(play_role(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    _exit(3);
  }
}
