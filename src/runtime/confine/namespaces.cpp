#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "runtime/confine/mechanisms.h"

namespace warpsmith::confine {
namespace {

namespace fs = std::filesystem;

constexpr int kMostLinks = 40;

class NewRoot {
 public:
  explicit NewRoot(const std::string& folder) : root_(fs::canonical(folder)) {
    must(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make the mounts private");
    must(mount("tmpfs", root_.c_str(), "tmpfs", MS_NOSUID, "size=256m"), "mount a new root");
    for (const char* made : {"/tmp", "/dev/shm", "/proc"}) fs::create_directories(inside(made));
    fs::create_symlink("/proc/self/fd", inside("/dev/fd"));
    int descriptor = 0;
    for (const char* stream : {"/dev/stdin", "/dev/stdout", "/dev/stderr"})
      fs::create_symlink(fmt::format("/proc/self/fd/{}", descriptor++), inside(stream));
  }

  /// Copies the symbolic links on the way to each path, and gives the paths that they lead to.
  std::set<fs::path> follow(const std::vector<std::string>& paths) const {
    std::set<fs::path> found;
    for (const std::string& path : paths) {
      if (std::error_code ignored; fs::exists(path, ignored)) found.insert(resolve("/", path, 0));
    }
    return found;
  }

  void bind(const std::set<fs::path>& paths) const {
    fs::path outer;
    for (const fs::path& path : paths) {
      if (!outer.empty() && std::ranges::mismatch(outer, path).in1 == outer.end()) continue;
      outer = path;
      const bool is_folder = fs::is_directory(path);
      fs::create_directories(inside(is_folder ? path : path.parent_path()));
      if (!is_folder) close(open(inside(path).c_str(), O_CREAT | O_RDONLY, 0600));
      must(mount(path.c_str(), inside(path).c_str(), nullptr, MS_BIND | MS_REC, nullptr), "mount " + path.string());
    }
  }

  /// A remount is never recursive, and container runtimes mount the driver's libraries one by one.
  void make_mounts_read_only() const {
    std::ifstream table("/proc/self/mountinfo");
    std::vector<std::string> points;
    for (std::string line, point; std::getline(table, line);) {
      std::istringstream(line) >> point >> point >> point >> point >> point;
      for (size_t at = 0; (at = point.find('\\', at)) != std::string::npos; ++at)
        point.replace(at, 4, 1, static_cast<char>(std::stoi(point.substr(at + 1, 3), nullptr, 8)));
      if (point.starts_with(root_.string() + '/')) points.push_back(point);
    }
    if (points.empty()) fail<Undecided>("cannot list the mounts");
    for (const std::string& point : points) make_read_only(point);
  }

  /// Root could change the kernel's settings by its user id alone. CUDA must be able to name its threads.
  void mount_processes() const {
    const fs::path proc = inside("/proc");
    must(mount("proc", proc.c_str(), "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr), "mount /proc");
    for (const fs::directory_entry& entry : fs::directory_iterator(proc)) {
      if (entry.is_symlink() || entry.path().filename() == "1") continue;
      if (!entry.is_directory() && (entry.status().permissions() & fs::perms::owner_write) == fs::perms::none) continue;
      const std::string path = entry.path();
      must(mount(path.c_str(), path.c_str(), nullptr, MS_BIND, nullptr), "mount " + path);
      make_read_only(path);
    }
  }

  void enter() const {
    must(chdir(root_.c_str()), "enter the new root");
    // An initial RAM disk can't be pivoted from. Without privileges, nothing leaves a chroot either.
    must(syscall(SYS_pivot_root, ".", ".") == 0 ? umount2(".", MNT_DETACH) : chroot("."), "leave the old root");
    must(chdir("/"), "enter the new root");
  }

 private:
  fs::path inside(const fs::path& path) const { return root_ / path.relative_path(); }

  fs::path resolve(fs::path at, const fs::path& rest, int links) const {
    if (links > kMostLinks) fail<Undecided>("{} has too many symbolic links", at.string());
    for (const fs::path& part : rest) {
      if (part.empty() || part == ".") continue;
      if (part == ".." || !fs::is_symlink(at / part)) {
        if (part == "..") fs::create_directories(inside(at));
        at = part == ".." ? at.parent_path() : at / part;
        continue;
      }
      const fs::path target = fs::read_symlink(at / part);
      fs::create_directories(inside(at));
      if (!fs::is_symlink(inside(at / part))) fs::create_symlink(target, inside(at / part));
      at = resolve(at, target, links + 1);
    }
    return at;
  }

  static void make_read_only(const std::string& point) {
    struct statvfs status = {};
    if (statvfs(point.c_str(), &status) != 0 && (errno == ENOENT || errno == EACCES)) return;
    if ((status.f_flag & ST_RDONLY) != 0) return;
    // A user namespace may not clear these.
    const unsigned long kept = status.f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    must(mount(nullptr, point.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, nullptr),
         fmt::format("make {} read-only", point));
  }

  fs::path root_;
};

}  // namespace

void unshare_for_child(bool with_user_namespace) {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (with_user_namespace) {
    must(unshare(CLONE_NEWUSER), "make a user namespace");
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << fmt::format("{0} {0} 1", user);
    std::ofstream("/proc/self/gid_map") << fmt::format("{0} {0} 1", group);
  }
  must(unshare(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC), "make namespaces");
}

void enter_root(const View& view, const std::string& root) {
  must(unshare(CLONE_NEWNS), "make a mount namespace");
  const NewRoot made(root);
  const std::set<fs::path> readable = made.follow(view.readable);
  const std::set<fs::path> writable = made.follow(view.writable);
  made.follow(view.listable);
  made.bind(readable);
  made.make_mounts_read_only();
  made.bind(writable);
  made.mount_processes();
  made.enter();
}

}  // namespace warpsmith::confine
