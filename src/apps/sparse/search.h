#pragma once

#include "apps/sparse/choice.h"

namespace warpsmith::sparse {

/// Choices with the prior's microseconds, the least first.
using Ranked = std::vector<std::pair<Choice, double>>;

/// The microseconds of each choice; infinite for one that can't be run.
using TimeChoices = std::function<std::vector<double>(std::span<const Choice>)>;

/// Times about `plans` choices in two heats: the prior's best of each family, and then the winner with one detail
/// changed. `explored` more, drawn at random, join the first heat. Nothing if none can be run.
std::optional<Choice> fastest_choice(const Ranked& ranked, int plans, int explored, const TimeChoices& time);

}  // namespace warpsmith::sparse
