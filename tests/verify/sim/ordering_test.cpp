#include <numeric>

#include "verify/sim/harness.h"

namespace warpsmith::sim {
namespace {

struct OrderingCase {
  std::string kernel;
  uint32_t blocks, threads;
  std::vector<int> summed;            // the inputs that the first output adds up
  std::vector<std::string> findings;  // the kind that each omission must raise
};

std::vector<int> every(int step, int count, int first = 0) {
  std::vector<int> indices(count);
  for (int i = 0; i < count; ++i) indices[i] = first + i * step;
  return indices;
}

TEST(Ordering, CorrectKernelsAreCleanAndEveryOmissionIsFound) {
  const OrderingCase cases[] = {
      {"block_sum", 1, 128, every(1, 128), {"race", "race", "race"}},
      {"named_barriers", 1, 64, every(32, 4), {"barrier-misuse", "race", "deadlock"}},
      {"last_block_sums", 50, 64, every(1, 50), {"race", "race", "race", "race"}},
      {"last_block_sums_apart", 50, 64, every(1, 50), {"race", "race", "race"}},
      {"chain", 20, 32, every(1, 20), {"race", "race", "deadlock"}},
      {"cluster_sum", 8, 64, every(64, 4), {"race", "race", "race"}},
      {"copy_pipeline", 1, 64, every(256, 4, 255), {"async-hazard", "async-hazard", "async-hazard", "async-hazard"}},
      {"exchange", 2, 32, {32}, {"async-hazard", "race", "async-hazard"}},
  };
  std::vector<float> x = small_integers(1024, 1, 9999, 5);
  for (const OrderingCase& test : cases) {
    for (int omit = 0; omit <= static_cast<int>(test.findings.size()); ++omit) {
      for (int threads : {1, 3}) {
        SCOPED_TRACE(test.kernel + " without " + std::to_string(omit));
        Call call(kernels("ordering"), test.kernel, test.blocks, test.threads);
        call.options.threads = threads;
        call.buffer(x);
        auto* y = call.output<float>(512);
        call.pass(omit);
        if (kernels("ordering").kernel(test.kernel).parameters.size() > 3) call.buffer(std::vector<uint32_t>(64));
        if (omit > 0) {
          EXPECT_THAT(findings_text(call.run()), testing::HasSubstr(test.findings[omit - 1] + ":"));
          continue;
        }
        call.run_clean();
        EXPECT_EQ(y[0], std::accumulate(test.summed.begin(), test.summed.end(), 0.0F,
                                        [&](float sum, int i) { return sum + x[i]; }));
      }
    }
  }
}

TEST(Ordering, ARaceNamesBothAccessesAndTheCure) {
  Call call(kernels("ordering"), "reverse_without_barrier", 1, 64);
  call.buffer(small_integers(64, 1, 9999, 6));
  call.output<float>(64);
  Report report = call.run();
  EXPECT_TRUE(report.finished);
  ASSERT_EQ(report.findings.size(), 1) << findings_text(report);
  const Finding& race = report.findings[0];
  EXPECT_EQ(race.kind, Finding::Kind::Race);
  EXPECT_EQ(race.address, "shared tile+128");
  EXPECT_THAT(race.advice, testing::HasSubstr("__syncthreads()"));
  ASSERT_EQ(race.accesses.size(), 2);
  const Access& read = race.accesses[0];
  const Access& write = race.accesses[1];
  EXPECT_EQ(read.action + write.action, "readswrites");
  EXPECT_THAT(read.site.file, testing::EndsWith("ordering.cu"));
  EXPECT_EQ(read.site.line, write.site.line + 1);
  EXPECT_EQ(read.thread[0] + write.thread[0], 63);
}

}  // namespace
}  // namespace warpsmith::sim
