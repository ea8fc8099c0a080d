#include "verify/profile/tools.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "ir/support/error.h"
#include "runtime/confine/view.h"
#include "runtime/device/nvrtc.h"

namespace warpsmith::profiling {
namespace {

constexpr int kPollMicroseconds = 2000;
constexpr size_t kShownOutputBytes = 400;

std::vector<char*> null_ended(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t n = 0; n < texts.size(); ++n) pointers[n] = texts[n].data();
  return pointers;
}

pid_t start_tool(std::vector<std::string>& command, const std::string& output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::vector<std::string> environment = candidate_environment();
  pid_t child = -1;
  const int cause = posix_spawn(&child, command[0].c_str(), &actions, &attributes, null_ended(command).data(),
                                null_ended(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) fail<Undecided>("cannot start {}: {}", command[0], std::strerror(cause));
  return child;
}

}  // namespace

std::optional<std::string> find_tool(const std::string& name) {
  const auto variable = [](const char* key) { return std::string(std::getenv(key) ? std::getenv(key) : ""); };
  std::vector<std::string> folders;
  std::istringstream path(variable("PATH"));
  for (std::string folder; std::getline(path, folder, ':');) folders.push_back(folder);
  for (const std::string& root : {variable("CUDA_HOME"), variable("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!root.empty()) folders.push_back(root + "/bin");
  }
  for (const std::string& wheels : nvidia_folders()) folders.push_back(wheels + "/../triton/backends/nvidia/bin");
  for (const std::string& folder : folders) {
    if (!folder.empty() && access((folder + "/" + name).c_str(), X_OK) == 0) return folder + "/" + name;
  }
  return std::nullopt;
}

Workshop::Workshop() {
  std::error_code ignored;
  folder_ = std::filesystem::temp_directory_path(ignored) / "warpsmith-XXXXXX";
  if (mkdtemp(folder_.data()) == nullptr) fail<Undecided>("cannot make a temporary folder: {}", std::strerror(errno));
}

Workshop::~Workshop() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Workshop::path(std::string_view name) const { return fmt::format("{}/{}", folder_, name); }

std::string Workshop::write(std::string_view name, std::string_view bytes) const {
  std::ofstream file(path(name), std::ios::binary);
  if (!(file << bytes << std::flush)) fail<Undecided>("cannot write {}: {}", path(name), std::strerror(errno));
  return path(name);
}

std::string Workshop::run(std::vector<std::string> command, double seconds) const {
  const pid_t child = start_tool(command, path("output"));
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

std::string file_bytes(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(bytes).str();
}

}  // namespace warpsmith::profiling
