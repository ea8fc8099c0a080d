#include "verify/profile/tools.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "ir/support/error.h"
#include "runtime/confine/view.h"
#include "runtime/device/nvrtc.h"
#include "runtime/device/subprocess.h"

namespace warpsmith::profiling {
namespace {

constexpr int kPollMicroseconds = 2000;
constexpr size_t kShownOutputBytes = 400;

}  // namespace

std::optional<std::string> find_tool(const std::string& name) {
  std::vector<std::string> folders = paths_in("PATH");
  for (const std::string& root :
       {environment_value("CUDA_HOME"), environment_value("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!root.empty()) folders.push_back(root + "/bin");
  }
  for (const std::string& wheels : nvidia_folders()) folders.push_back(wheels + "/../triton/backends/nvidia/bin");
  for (const std::string& folder : folders) {
    if (access((folder + "/" + name).c_str(), X_OK) == 0) return folder + "/" + name;
  }
  return std::nullopt;
}

std::string Workshop::path(std::string_view name) const { return fmt::format("{}/{}", folder_.path, name); }

std::string Workshop::write(std::string_view name, std::string_view bytes) const {
  std::ofstream file(path(name), std::ios::binary);
  if (!(file << bytes << std::flush)) fail<Undecided>("cannot write {}: {}", path(name), std::strerror(errno));
  return path(name);
}

std::string Workshop::run(std::vector<std::string> command, double seconds) const {
  const Descriptor log(open(path("output").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const pid_t child = spawn({command, candidate_environment()}, {{log, STDOUT_FILENO}, {log, STDERR_FILENO}});
  int status = 0;
  for (int64_t polls = 0; waitpid(child, &status, WNOHANG) == 0; ++polls) {
    if (static_cast<double>(polls * kPollMicroseconds) > 1e6 * seconds) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      fail<Undecided>("{} took more than {:g} s", command[0], seconds);
    }
    usleep(kPollMicroseconds);
  }
  std::string output = file_bytes(path("output"));
  if (status == 0) return output;
  output.erase(output.find_last_not_of(" \n") + 1);
  const size_t error = output.find("==ERROR==");
  const size_t start = error != std::string::npos ? error : output.size() - std::min(output.size(), kShownOutputBytes);
  fail<Undecided>("{} failed: {}", command[0], output.substr(start, kShownOutputBytes));
}

}  // namespace warpsmith::profiling
