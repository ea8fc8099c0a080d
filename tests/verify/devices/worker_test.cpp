#include "runtime/device/worker.h"

#include <sys/wait.h>

#include <csignal>

#include "runtime/device/subprocess.h"
#include "runtime/device/wire.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

TEST(Wire, RefusesWhatIsCutShortOrClaimsMoreThanItHolds) {
  const std::vector<Executable::Launch> launches = {{.kernel = "k", .arguments = {int64_t{7}, 0.5}, .dependent = true}};
  const std::string whole = encode(launches);
  EXPECT_EQ(encode(decode<std::vector<Executable::Launch>>(whole)), whole);
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THROW(decode<std::vector<Executable::Launch>>(whole.substr(0, size)), WireError) << size;

  const std::string endless = encode(uint64_t{1} << 60);
  EXPECT_THROW(decode<std::string>(endless), WireError);
  EXPECT_THROW(decode<Extents>(endless), WireError);
  EXPECT_THROW(decode<std::vector<KernelInfo>>(endless), WireError);
  for (const int32_t alternative : {-1, 4})
    EXPECT_THROW(decode<Executable::Argument>(encode(alternative, int64_t{0})), WireError);
  EXPECT_EQ(encode(decode<bool>("\2")), encode(true));
}

using testing::HasSubstr;

class Workers : public OnEachDevice {
 protected:
  std::vector<Compiled> candidates(const std::vector<std::string>& bodies) const {
    std::vector<Executable> executables;
    for (const std::string& body : bodies) {
      executables.push_back(
          on_vectors("// launch: k<<<1, 64>>>(in0, out0)\n__global__ void k(const float* x, float* y) {" + body + "}"));
    }
    return compile_all(std::move(executables), device->compile_options());
  }
};
ON_EACH_DEVICE(Workers);

constexpr const char* kCopy = "y[threadIdx.x] = x[threadIdx.x];";

TEST_P(Workers, LoseOnlyTheCandidateThatFails) {
  Worker worker(device->name());
  const auto results =
      worker.race(candidates({kCopy, "y[1LL << 40] = 0;", "nonsense",
                              "for (unsigned i = 0;; ++i) ((volatile float*)y)[threadIdx.x] = i;", kCopy}),
                  {.seconds_per_run = device->simulated() ? 0.1 : 1});
  EXPECT_EQ(results[0].failure, "");
  EXPECT_THAT(results[1].failure, HasSubstr(device->simulated() ? "out-of-bounds" : "illegal memory access"));
  EXPECT_THAT(results[2].failure, HasSubstr("does not compile"));
  EXPECT_THAT(results[3].failure, HasSubstr("the worker did not finish within"));
  EXPECT_EQ(results[4].failure, "");
  EXPECT_EQ(results[4].microseconds.has_value(), !device->simulated());
}

TEST_P(Workers, RestartAfterBeingKilledAndKeepInputsInRange) {
  Worker worker(device->name());
  const auto in_range = candidates({"if (x[threadIdx.x] < 5 || x[threadIdx.x] > 6) __trap();"});
  const RaceOptions options = {.rules = {{.range = {{5, 6}}}}};
  EXPECT_EQ(worker.race(in_range, options)[0].failure, "");
  siginfo_t ended = {};
  kill(worker.process_id(), SIGKILL);
  waitid(P_PID, worker.process_id(), &ended, WEXITED | WNOWAIT);
  EXPECT_EQ(worker.race(in_range, options)[0].failure, "");
  EXPECT_NE(worker.race(in_range)[0].failure, "");
}

TEST_P(Workers, TellSlowFromFast) {
  if (device->simulated()) GTEST_SKIP() << "times come only from a GPU";
  const auto spin = [](int cycles) {
    return "for (long long t = clock64(); clock64() - t < " + std::to_string(cycles) + ";);";
  };
  const auto results = Worker(device->name()).race(candidates({spin(100000), spin(130000), spin(1000000)}));
  EXPECT_NEAR(*results[1].microseconds / *results[0].microseconds, 1.3, 0.1);
  EXPECT_GT(results[0].rounds, results[1].rounds);
  EXPECT_EQ(results[2].rounds, 1);
}

TEST(Subprocess, NamesTheWayThatAChildFailed) {
  const auto failure_of = [](const std::string& script) {
    return error_of<ProcessFailure>([&] {
      Subprocess({.arguments = {"/bin/sh", "-c", script}, .max_output_bytes = 1 << 18})
          .receive(script == "sleep 9" ? 0.1 : 30);
    });
  };
  EXPECT_EQ(failure_of("echo why; exit 4"), "exited with status 4; its last output was:\nwhy");
  EXPECT_EQ(failure_of("kill -KILL $$"), "crashed with signal 9 (Killed)");
  EXPECT_EQ(failure_of("sleep 9"), "did not finish within 0.1 s");
  EXPECT_EQ(failure_of("yes"), "printed more than the limit of 256 KiB");
  EXPECT_EQ(failure_of("echo 123456789 >&3; sleep 9"), "sent a malformed message");
  EXPECT_THAT(error_of<Undecided>([] { Subprocess({{"/nowhere"}}).alive(); }), HasSubstr("cannot start /nowhere"));
}

}  // namespace
}  // namespace warpsmith
