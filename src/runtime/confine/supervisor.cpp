// The parent of a confined process. It stays outside, and leaves no process and no file behind however things end.
#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "runtime/confine/mechanisms.h"
#include "runtime/confine/process.h"
#include "runtime/device/subprocess.h"

namespace warpsmith {
namespace {

using confine::must;

constexpr timespec kOrphanCheck = {0, 200'000'000};

struct Orders {
  Mechanism mechanism = Mechanism::None;
  std::string folder;
  View view;
  char** command = nullptr;
};

/// MECHANISM FOLDER, then paths that each start with r, l or w, then "--" and the command.
Orders read_orders(char** arguments) {
  Orders orders{static_cast<Mechanism>(std::stoi(arguments[0])), arguments[1]};
  for (arguments += 2; std::string_view(*arguments) != "--"; ++arguments) {
    const char kind = **arguments;
    View& view = orders.view;
    (kind == 'w' ? view.writable : kind == 'l' ? view.listable : view.readable).emplace_back(*arguments + 1);
  }
  orders.command = arguments + 1;
  orders.view.readable.emplace_back(orders.command[0]);
  // The command is often this program again.
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* view) {
        if (library->dlpi_name[0] == '/') static_cast<View*>(view)->readable.emplace_back(library->dlpi_name);
        return 0;
      },
      &orders.view);
  return orders;
}

void close_inherited_files() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    descriptors.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : descriptors) {
    if (descriptor > Subprocess::kSharedFile) close(descriptor);
  }
}

void close_channels() {
  close(Subprocess::kChannel);
  close(Subprocess::kSharedFile);
}

[[noreturn]] void become_command(const Orders& orders) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  must(chdir(scratch_in(orders.folder).c_str()), "enter the scratch folder");
  execv(orders.command[0], orders.command);
  fail<Undecided>("cannot start {}: {}", orders.command[0], std::strerror(errno));
}

/// The first process of a PID namespace is deaf to its own signals, so the command is its child. All in the namespace
/// die with it.
[[noreturn]] void be_init(const Orders& orders, int& status) {
  const pid_t command = fork();
  must(command, "start a process");
  if (command == 0) become_command(orders);
  close_channels();
  while (wait(&status) != command) {
  }
  _exit(0);
}

[[noreturn]] void confine_and_run(const Orders& orders, int& status) {
  setsid();
  const bool in_namespaces = has_namespaces(orders.mechanism);
  if (in_namespaces) confine::enter_root(orders.view, orders.folder + "/root");
  if (orders.mechanism != Mechanism::None) {
    confine::drop_privileges();
    if (!in_namespaces) confine::restrict_by_landlock(orders.view);
    confine::filter_system_calls(in_namespaces);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  in_namespaces ? be_init(orders, status) : become_command(orders);
}

/// The wait status of `child`, or that of a kill if this process is told to stop or loses its parent.
int wait_for_end(pid_t child, pid_t parent, const sigset_t& signals) {
  while (getppid() == parent && sigtimedwait(&signals, nullptr, &kOrphanCheck) != SIGTERM) {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) return status;
    }
  }
  return SIGKILL;
}

void kill_descendants(pid_t group) {
  kill(-group, SIGKILL);
  for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (ended > 0) continue;
    for (const pid_t process : descendants_of(getpid())) kill(process, SIGKILL);
    waitpid(-1, nullptr, 0);
  }
}

}  // namespace

void supervise(char** arguments) {
  const pid_t parent = getppid();
  const Orders orders = read_orders(arguments);
  close_inherited_files();
  const rlimit no_core = {0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGTERM}) {
    signal(number, SIG_DFL);
    sigaddset(&signals, number);
  }
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  void* page = mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  must(page == MAP_FAILED ? -1 : 0, "map memory");
  int& status_in_namespace = *static_cast<int*>(page);

  if (has_namespaces(orders.mechanism)) confine::unshare_for_child(orders.mechanism == Mechanism::UserNamespaces);
  const pid_t child = fork();
  must(child, "start a process");
  if (child == 0) confine_and_run(orders, status_in_namespace);
  close_channels();
  int status = wait_for_end(child, parent, signals);
  if (status == 0) status = status_in_namespace;
  kill_descendants(child);
  std::error_code ignored;
  std::filesystem::remove_all(orders.folder, ignored);

  if (WIFSIGNALED(status)) {
    signal(WTERMSIG(status), SIG_DFL);
    sigfillset(&signals);
    sigprocmask(SIG_UNBLOCK, &signals, nullptr);
    raise(WTERMSIG(status));
  }
  _exit(WEXITSTATUS(status));
}

}  // namespace warpsmith
