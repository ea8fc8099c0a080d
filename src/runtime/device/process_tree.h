#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace warpsmith {

/// The children of `ancestor`, their children, and so on.
std::vector<pid_t> descendants_of(pid_t ancestor);

/// The memory that a process has in use, without the files that it maps. Of its shared memory, `lent_bytes` are free.
int64_t resident_bytes(pid_t process, int64_t lent_bytes);

}  // namespace warpsmith
