// Suites, reports, searches by models, rewards and data sets.
#pragma once

#include "agents/dataset/dataset.h"
#include "agents/explore/attribution.h"
#include "agents/explore/judging.h"
#include "agents/explore/reply.h"
#include "agents/reward/groups.h"
#include "agents/reward/reward.h"
#include "bench/report/report.h"
#include "bench/suite/results.h"
#include "bench/suite/stages.h"
#include "bench/suite/turn.h"
#include "runtime/device/cache.h"
