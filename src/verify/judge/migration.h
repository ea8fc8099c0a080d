// Verdicts and runs that were stored before failures had codes. Nothing else reads the judge's sentences.
#pragma once

#include "verify/judge/verdict.h"

namespace warpsmith::migration {

/// What the sentence of a failed or undecided gate said.
Diagnosis diagnosis_in(const GateResult& gate);
/// Fills in the diagnoses, the share of own work and whether the problem is degenerate.
void add_codes(Verdict& verdict);

}  // namespace warpsmith::migration
