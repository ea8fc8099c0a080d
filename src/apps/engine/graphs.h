// Making graphs, from text or from PyTorch's operators.
#pragma once

#include "frontend/analyses.h"
#include "frontend/lower.h"
#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "ir/support/error.h"
#include "ir/text.h"
