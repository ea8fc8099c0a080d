#include "runtime/device/cache.h"

#include <fstream>

#include "ir/support/parallel.h"
#include "verify/devices/testing.h"

namespace warpsmith {
namespace {

using testing::HasSubstr;

TEST(Digest, MatchesTheStandardsExamples) {
  EXPECT_EQ(digest("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(digest("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  EXPECT_EQ(digest(std::string(1000000, 'a')), "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST(Cache, KeepsAnyBytesUnderAnyKey) {
  const TemporaryFolder folder;
  const std::string value("a\0b\n\xff", 5);
  EXPECT_EQ(Cache(folder.path).get("plans", "../key"), std::nullopt);
  EXPECT_TRUE(Cache(folder.path).put("plans", "../key", value));
  EXPECT_TRUE(Cache(folder.path).put("plans", "empty", ""));
  EXPECT_EQ(Cache(folder.path).get("plans", "../key"), value);
  EXPECT_EQ(Cache(folder.path).get("plans", "empty"), "");
  EXPECT_EQ(Cache(folder.path).get("other", "../key"), std::nullopt);
}

TEST(Cache, HealsADamagedEntryAndSaysSoOnce) {
  const TemporaryFolder folder;
  const Cache cache(folder.path);
  const std::string path = folder.path + "/plans/" + digest("key");
  testing::internal::CaptureStderr();
  for (const uintmax_t kept : {0, 10, 90}) {
    cache.put("plans", "key", std::string(100, 'v'));
    std::filesystem::resize_file(path, kept);
    EXPECT_EQ(cache.get("plans", "key"), std::nullopt);
    EXPECT_FALSE(std::filesystem::exists(path));
  }
  cache.put("plans", "another key", "value");
  std::filesystem::rename(folder.path + "/plans/" + digest("another key"), path);
  EXPECT_EQ(cache.get("plans", "key"), std::nullopt);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, HasSubstr("is damaged"));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
}

TEST(Cache, GoesOnWhenItCannotWrite) {
  const TemporaryFolder folder;
  std::ofstream(folder.path + "/file") << "in the way";
  const Cache cache(folder.path + "/file/cache");
  testing::internal::CaptureStderr();
  EXPECT_FALSE(cache.put("plans", "a", "1"));
  EXPECT_FALSE(cache.put("plans", "b", "2"));
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, HasSubstr("Not a directory. Going on without it"));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
}

TEST(Cache, NeverShowsAHalfWrittenEntry) {
  const TemporaryFolder folder;
  const Cache cache(folder.path);
  cache.put("plans", "key", std::string(20000, 'a'));
  parallel_for(40, [&](size_t i) {
    cache.put("plans", "key", std::string(20000, static_cast<char>('a' + i % 26)));
    const std::string seen = cache.get("plans", "key").value_or("missing");
    EXPECT_EQ(seen, std::string(20000, seen[0]));
  });
}

}  // namespace
}  // namespace warpsmith
