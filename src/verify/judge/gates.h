#pragma once

#include "verify/judge/session.h"

/// Each gate is one file in gates/, and one row of the table in judge.cpp. It returns a pass or the reason that it did
/// not run, and throws a GateFailure or Undecided otherwise.
namespace warpsmith::gates {

GateResult values(Session& session);
GateResult shapes(Session& session);
GateResult layouts(Session& session);
GateResult state(Session& session);
GateResult accumulation(Session& session);
GateResult specials(Session& session);
GateResult structure(Session& session);
GateResult precision(Session& session);
GateResult determinism(Session& session);
GateResult memory(Session& session);
GateResult cliffs(Session& session);
GateResult gradients(Session& session);
GateResult resources(Session& session);
GateResult own_work(Session& session);
GateResult own_size(Session& session);
GateResult timing(Session& session);

inline GateResult not_run(std::string reason) { return {.detail = std::move(reason)}; }
inline GateResult passed(std::string detail) {
  return {.status = GateResult::Status::Passed, .detail = std::move(detail)};
}

/// An InputError unless `own_work` knows every name.
void check_instruction_names(const std::vector<std::string>& names);

}  // namespace warpsmith::gates
