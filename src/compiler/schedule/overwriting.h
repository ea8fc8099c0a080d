#pragma once

#include "compiler/schedule/schedule.h"

namespace warpsmith::schedule {

/// Whether a kernel is right when its parameters `read` and `written` are one memory. It is if each element is read
/// only by the thread that then writes it.
bool reads_only_its_own(const Kernel& kernel, const std::string& read, const std::string& written);

}  // namespace warpsmith::schedule
