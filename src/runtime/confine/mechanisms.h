// The steps by which a process with one thread confines itself. Each throws Undecided if the machine refuses it.
#pragma once

#include <cerrno>
#include <cstring>

#include "ir/support/error.h"
#include "runtime/confine/view.h"

namespace warpsmith::confine {

/// Puts this process's next child in new PID, network and IPC namespaces.
void unshare_for_child(bool with_user_namespace);
/// In that child: makes a root that holds only `view`, on the empty folder `root`.
void enter_root(const View& view, const std::string& root);

void restrict_by_landlock(const View& view);

/// Root keeps its user id, and loses all that makes it special.
void drop_privileges();
/// Refuses what gets round the view. Without namespaces, that includes sockets and signals to other processes.
void filter_system_calls(bool in_namespaces);

inline void must(long result, std::string_view step) {
  if (result < 0) fail<Undecided>("cannot {}: {}", step, std::strerror(errno));
}

}  // namespace warpsmith::confine
