#pragma once

#include <string>
#include <string_view>

namespace warpsmith::codegen {

/// `code` behind the device helpers that it calls, and no others. `library` is a further header to take them from,
/// written as those in device/ are.
std::string with_helpers(const std::string& code, std::string_view library = {});

}  // namespace warpsmith::codegen
