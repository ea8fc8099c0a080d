#include <fcntl.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>

#include "runtime/confine/mechanisms.h"

namespace warpsmith::confine {
namespace {

#ifdef __aarch64__
constexpr uint32_t kArchitecture = AUDIT_ARCH_AARCH64;
#else
constexpr uint32_t kArchitecture = AUDIT_ARCH_X86_64;
#endif
constexpr uint32_t kRefuse = SECCOMP_RET_ERRNO | EPERM;
/// The call does nothing and succeeds, for linkers and build tools that give up on an error.
constexpr uint32_t kPretend = SECCOMP_RET_ERRNO;
/// Later calls, and those of x32, are reported missing. Libraries fall back, and none can get round the rules below.
constexpr uint32_t kFirstUnknownCall = 450;
constexpr uint32_t kIoUringSetup = 425;
constexpr uint32_t kPidfdSendSignal = 424;

/// A seccomp program. The first rule that fits a call decides.
class CallFilter {
 public:
  CallFilter() {
    load(offsetof(seccomp_data, arch));
    jump(BPF_JEQ, kArchitecture, 1, 0);
    give(SECCOMP_RET_ERRNO | ENOSYS);
    load(offsetof(seccomp_data, nr));
    jump(BPF_JGE, kFirstUnknownCall, 0, 1);
    give(SECCOMP_RET_ERRNO | ENOSYS);
  }

  void answer(std::initializer_list<uint32_t> calls, uint32_t action) {
    for (const uint32_t call : calls) {
      jump(BPF_JEQ, call, 0, 1);
      give(action);
    }
  }

  /// Refuses `call` if the low word of an argument, masked, is one of `values`, or with `listed` false, if it is none.
  void refuse_by_argument(uint32_t call, int argument, bool listed, std::initializer_list<uint32_t> values,
                          uint32_t mask = ~0U, uint32_t refusal = kRefuse) {
    auto left = static_cast<uint8_t>(values.size());
    jump(BPF_JEQ, call, 0, left + 4 + (listed ? 1 : 0));
    load(offsetof(seccomp_data, args) + 8 * argument);
    steps_.push_back({BPF_ALU | BPF_AND | BPF_K, 0, 0, mask});
    for (const uint32_t value : values) jump(BPF_JEQ, value, left--, 0);
    if (listed) jump(BPF_JA, 1, 0, 0);
    give(refusal);
    load(offsetof(seccomp_data, nr));
  }

  long install() {
    give(SECCOMP_RET_ALLOW);
    const sock_fprog program = {static_cast<uint16_t>(steps_.size()), steps_.data()};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
  }

 private:
  void load(size_t offset) { steps_.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)}); }
  void give(uint32_t action) { steps_.push_back({BPF_RET | BPF_K, 0, 0, action}); }
  void jump(uint16_t test, uint32_t value, uint8_t if_true, uint8_t if_false) {
    steps_.push_back({static_cast<uint16_t>(BPF_JMP | test | BPF_K), if_true, if_false, value});
  }

  std::vector<sock_filter> steps_;
};

/// What namespaces would have kept out of reach, and Landlock does not.
void filter_without_namespaces(CallFilter& filter) {
  constexpr uint32_t kSocketTypeMask = 0xf;
  // CUDA listens on a local socket. A datagram would reach another's without connecting.
  filter.answer({SYS_connect}, kRefuse);
  for (const uint32_t call : {SYS_socket, SYS_socketpair}) {
    filter.refuse_by_argument(call, 0, false, {AF_UNIX});
    filter.refuse_by_argument(call, 1, false, {SOCK_STREAM, SOCK_SEQPACKET}, kSocketTypeMask);
  }
  const auto self = static_cast<uint32_t>(getpid());
  for (const uint32_t call : {SYS_kill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_prlimit64})
    filter.refuse_by_argument(call, 0, false, {0, self});
  filter.answer({SYS_tkill, kPidfdSendSignal}, kRefuse);
  // It could slow a baseline or a rival down. Its own threads can't be told from those, and OpenMP ends on an error.
  for (const uint32_t call : {SYS_sched_setaffinity, SYS_sched_setscheduler, SYS_sched_setparam, SYS_sched_setattr})
    filter.refuse_by_argument(call, 0, false, {0, self}, ~0U, kPretend);
  // A watch tells the names in a folder that can't be listed.
  filter.answer({SYS_inotify_add_watch, SYS_fanotify_mark}, kRefuse);
  filter.refuse_by_argument(SYS_fcntl, 1, true, {F_SETOWN, F_SETOWN_EX});
  filter.refuse_by_argument(SYS_ioctl, 1, true, {FIOSETOWN, SIOCSPGRP});
  filter.answer({SYS_shmget, SYS_shmat, SYS_shmctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_semget,
                 SYS_semop, SYS_semtimedop, SYS_semctl, SYS_mq_open, SYS_mq_unlink},
                kRefuse);
  // Its children stay in the group that is killed at the end.
  filter.answer({SYS_setsid, SYS_setpgid, SYS_setpriority, SYS_ioprio_set}, kPretend);
}

}  // namespace

void drop_privileges() {
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up gaining privileges");
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;) ++capability;
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none = {};
  must(syscall(SYS_capset, &header, none.data()), "drop capabilities");
}

void filter_system_calls(bool in_namespaces) {
  CallFilter filter;
  filter.answer({SYS_keyctl, SYS_add_key, SYS_request_key, kIoUringSetup}, kRefuse);
  // An owner may change these of a file that it can't open, and of a device.
  filter.answer({SYS_fchmod, SYS_fchmodat, SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_setxattr, SYS_lsetxattr,
                 SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr},
                kPretend);
#ifdef SYS_chmod
  filter.answer({SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat}, kPretend);
#endif
  if (!in_namespaces) filter_without_namespaces(filter);
  const long result = filter.install();
  if (!in_namespaces) must(result, "filter system calls");
}

}  // namespace warpsmith::confine
