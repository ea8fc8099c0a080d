// Sparse operators, and generating text.
#pragma once

#include "apps/generate/decoder.h"
#include "apps/sparse/cusparse.h"
#include "apps/sparse/fit.h"
