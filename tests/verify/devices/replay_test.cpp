#include "runtime/device/replay.h"

#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

class CountingProgram final : public Program {
 public:
  CountingProgram(Compiled compiled, int& runs) : Program(std::move(compiled)), runs_(runs) {}
  void run(InputPointers /*inputs*/, OutputPointers /*outputs*/, void* /*workspace*/,
           Stream /*stream*/) const override {
    ++runs_;
  }

 private:
  int& runs_;
};

TEST(Replay, AGraphIsCapturedForAddressesThatComeAgainAndNeverInsideAnother) {
  int runs = 0;
  int captures = 0;
  int replays = 0;
  bool capturing = false;
  const auto capture = [&](const StreamWork& work) -> StreamWork {
    work(nullptr);
    ++captures;
    return [&](Stream /*stream*/) { ++replays; };
  };
  Compiled compiled;
  compiled.executable.launches.resize(2);
  const auto program = replaying(std::make_shared<CountingProgram>(compiled, runs),
                                 {capture, [&](Stream /*stream*/) { return capturing; }});
  std::array<char, 4> memory{};
  const auto counts_after = [&](int input, int output, int workspace) {
    program->run(std::array<const void*, 1>{&memory[input]}, std::array<void*, 1>{&memory[output]}, &memory[workspace],
                 nullptr);
    return std::array{runs - captures, captures, replays};
  };
  EXPECT_EQ(counts_after(0, 1, 2), (std::array{1, 0, 0}));
  EXPECT_EQ(counts_after(0, 1, 2), (std::array{1, 1, 1}));
  EXPECT_EQ(counts_after(3, 1, 2), (std::array{2, 1, 1}));
  EXPECT_EQ(counts_after(0, 3, 2), (std::array{3, 1, 1}));
  EXPECT_EQ(counts_after(0, 1, 3), (std::array{4, 1, 1}));
  EXPECT_EQ(counts_after(0, 1, 2), (std::array{4, 1, 2}));
  capturing = true;
  EXPECT_EQ(counts_after(0, 1, 2), (std::array{5, 1, 2}));
}

}  // namespace
}  // namespace warpsmith
