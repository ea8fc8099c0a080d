#pragma once

#include <string>
#include <string_view>

#include "compiler/schedule/schedule.h"

namespace warpsmith {

constexpr int kScheduleFormatVersion = 1;

std::string to_text(const Schedule& schedule);
std::string to_text(const schedule::Kernel& kernel);
/// One line, without the body of a loop or a condition.
std::string to_text(const schedule::Action& action);

/// Checks the syntax only; `validate` checks the rest. `origin` names the text in errors.
Schedule parse_schedule(std::string_view text, const std::string& origin = "schedule");

}  // namespace warpsmith
