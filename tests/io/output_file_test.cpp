#include "support/support.hpp"

#ifdef __linux__
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

namespace heed::test {
namespace {

namespace fs = std::filesystem;

Index count_entries(const Folder& folder) { return std::distance(fs::directory_iterator(folder.path()), {}); }

void write_text(const fs::path& path, std::string_view text) { detail::OutputFile("test", path).write({text}); }

TEST(OutputFile, AWriteThatFailsHalfWayLeavesTheOldFile) {
  const Folder folder;
  write_npy(folder / "a.npy", counting(3));
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full_disk{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full_disk);
  const auto refused = refuses([&] { write_npy(folder / "a.npy", counting(1000)); }, "cannot be written");
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(refused);
  EXPECT_TRUE(equal(read_npy<float, 4>(folder / "a.npy"), {0, 1, 2}));
  EXPECT_EQ(count_entries(folder), 1);
}

TEST(OutputFileDeathTest, AnInterruptedWriteLeavesNoDraft) {
  const Folder folder;
  const int unnamed = open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600);
  if (unnamed < 0) GTEST_SKIP() << "This file system has no unnamed files";
  ::close(unnamed);
  folder.write("old.npy", "old");
  const auto interrupted_write = [&](const char* name) {  // The size limit delivers a signal in mid-write.
    std::signal(SIGINT, SIG_DFL);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGINT); });
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    write_npy(folder / name, counting(1000));
  };
  EXPECT_EXIT(interrupted_write("old.npy"), ::testing::KilledBySignal(SIGINT), "");
  EXPECT_EXIT(interrupted_write("new.npy"), ::testing::KilledBySignal(SIGINT), "");
  EXPECT_EQ(contents(folder / "old.npy"), "old");
  EXPECT_EQ(count_entries(folder), 1);
}

TEST(OutputFile, ADraftHasTheOldFilesModeAndOwnerFromTheStart) {
  const Folder folder;
  const fs::path path = folder.write("private", "old");
  const uid_t owner = geteuid() == 0 ? 1234 : geteuid();
  ASSERT_EQ(chown(path.c_str(), owner, getegid()), 0);
  for (const mode_t mode : {0600U, 0664U}) {
    chmod(path.c_str(), mode);
    struct stat draft {};
    fstat(fileno(detail::DraftFile(path).stream()), &draft);
    EXPECT_EQ(draft.st_mode & 0777, mode);
    EXPECT_EQ(draft.st_uid, owner);
    write_text(path, "new");
    EXPECT_EQ(fs::status(path).permissions(), static_cast<fs::perms>(mode));
  }
  const mode_t usual = umask(027);
  write_text(folder / "fresh", "new");
  umask(usual);
  EXPECT_EQ(fs::status(folder / "fresh").permissions(), static_cast<fs::perms>(0640));
  EXPECT_EQ(count_entries(folder), 2);
}

TEST(OutputFile, WritesThroughLinksAndStreams) {
  const Folder folder;
  fs::create_symlink("later", folder / "link");
  for (const char* text : {"made", "replaced"}) {
    write_text(folder / "link", text);
    EXPECT_EQ(contents(folder / "later"), text);
  }
  EXPECT_TRUE(is_symlink(folder / "link"));

  // As after `exec 3> log`: the descriptor's own writes go on before and after ours.
  const int log = open((folder / "log").c_str(), O_WRONLY | O_CREAT, 0600);
  fs::create_symlink("/dev/fd/" + std::to_string(log), folder / "stream");
  ASSERT_EQ(::write(log, "1", 1), 1);
  write_text(folder / "stream", "2");
  ASSERT_EQ(::write(log, "3", 1), 1);
  ::close(log);
  EXPECT_EQ(contents(folder / "log"), "123");
  EXPECT_REFUSED(write_text(folder / "stream", ""), "that descriptor is not open");

  mkfifo((folder / "pipe").c_str(), 0600);
  const int reader = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  write_text(folder / "pipe", "x");
  char got = 0;
  EXPECT_EQ(::read(reader, &got, 1), 1);
  EXPECT_EQ(got, 'x');
  EXPECT_REFUSED(write_text("/dev/fd/" + std::to_string(reader), ""), "it is read-only");
  ::close(reader);
  EXPECT_REFUSED(write_text("/dev/full", "x"), "No space left");
}

TEST(OutputFileDeathTest, RefusesWhatItShouldNotReplace) {
  const Folder folder;
  fs::create_symlink("loop", folder / "loop");
  EXPECT_REFUSED(write_text(folder / "loop", ""), "cannot be written");
  EXPECT_TRUE(is_symlink(folder / "loop"));
  EXPECT_REFUSED(write_text(folder / "missing/a", ""), "there is no folder");
  EXPECT_REFUSED(write_text(folder / "new/", ""), "it names a folder");
  EXPECT_REFUSED(write_text(folder / std::string(300, 'a'), ""), "too long");

  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(folder.write("protected", "old"), fs::perms::owner_read);
  const auto as_a_user = [&] {  // Root may write anything.
    const bool ready = chdir(folder.path().c_str()) == 0 && (geteuid() != 0 || setuid(1234) == 0);
    _exit(ready && refuses([&] { write_text("protected", ""); }, "cannot be written") ? 0 : 1);
  };
  EXPECT_EXIT(as_a_user(), ::testing::ExitedWithCode(0), "");
  EXPECT_EQ(contents(folder / "protected"), "old");
}

}  // namespace
}  // namespace heed::test
#endif
